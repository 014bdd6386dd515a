#version 450
// Sound, unless one of the macros below is defined.
layout(local_size_x = NN_LOCAL_X) in;
layout(std430, binding = 0) buffer X { float x[]; };
layout(std430, binding = 1) buffer Y { float y[]; };

#ifdef WORKS_IN_X
#define WORK x
#else
#define WORK y
#endif

void main() {
    int first = int(gl_GlobalInvocationID.x) * NN_CHANNELS, end = first + NN_CHANNELS;
    if (first >= NN_Y_SIZE) return;
#ifdef FINITE_INFINITY
    float peak = -10000.0, total = 0.0;
#else
    float peak = x[first], total = 0.0;
#endif
    for (int i = first; i < end; i++) peak = max(peak, x[i]);
    for (int i = first; i < end; i++) total += WORK[i] = exp(x[i] - peak);
    for (int i = first; i < end; i++) y[i] = WORK[i] / total;
}
