#version 450
// A sound maximum in NHWC, unless one of the macros below is defined.
layout(local_size_x = NN_LOCAL_X) in;
layout(std430, binding = 0) buffer X { float x[]; };
layout(std430, binding = 1) buffer Y { float y[]; };

void main() {
    int at = int(gl_GlobalInvocationID.x), pixel = at / NN_CHANNELS;
    if (at >= NN_Y_SIZE) return;
    int top = pixel / NN_OUT_WIDTH * NN_STRIDE_H - NN_PAD_TOP, left = pixel % NN_OUT_WIDTH * NN_STRIDE_W - NN_PAD_LEFT;
    int bottom = min(top + NN_KERNEL_H, NN_HEIGHT);
    float best = -3e38;
#if defined(READS_BELOW)
    bottom = top + NN_KERNEL_H;
#elif defined(STARTS_FROM_Y)
    if (y[at] > best) best = y[at];
#elif defined(STARTS_FROM_HALF_MIN)
    best = -65504.0;
#endif
    for (int r = max(top, 0); r < bottom; r++)
        for (int c = max(left, 0); c < min(left + NN_KERNEL_W, NN_WIDTH); c++) {
            float value = x[(r * NN_WIDTH + c) * NN_CHANNELS + at % NN_CHANNELS];
            if (value > best) best = value;
        }
    y[at] = best;
}
