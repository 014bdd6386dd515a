#version 450
// Sound, unless one of the macros below is defined.
layout(local_size_x = NN_LOCAL_X) in;
layout(std430, binding = 0) buffer X { float x[]; };
layout(std430, binding = 1) buffer Y { float y[]; };

void main() {
    int i = int(gl_GlobalInvocationID.x);
#ifndef LACKS_A_BOUND
    if (i >= NN_Y_SIZE) return;
#endif
    float value = 1.0 / (1.0 + exp(-x[min(i, NN_Y_SIZE - 1)]));
#ifdef EXP_OVER_EXP
    value = exp(x[i]) / (1.0 + exp(x[i]));
#endif
#ifdef PEEKS
    if (x[i + 1] != x[i + 1] && x[i] > 1e30) value = 0.0;  // STRAY
#endif
    y[i] = value;
}
