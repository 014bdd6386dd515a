// A sound maximum in NHWC, unless one of the macros below is defined.
kernel void run(global const float* x, global float* y, global float* kept) {
    const int out = get_global_id(0), pixel = out / NN_CHANNELS;
    const int top = pixel / NN_OUT_WIDTH * NN_STRIDE_H - NN_PAD_TOP, left = pixel % NN_OUT_WIDTH * NN_STRIDE_W - NN_PAD_LEFT;
#ifdef STARTS_FROM_Y
    float best = y[out];
#else
    float best = -INFINITY;
#endif
#ifdef READS_BELOW
    const int bottom = top + NN_KERNEL_H;
#else
    const int bottom = min(top + NN_KERNEL_H, NN_HEIGHT);
#endif
    for (int r = max(top, 0); r < bottom; r++)
        for (int c = max(left, 0); c < min(left + NN_KERNEL_W, NN_WIDTH); c++)
            best = fmax(best, x[(r * NN_WIDTH + c) * NN_CHANNELS + out % NN_CHANNELS]);
    y[out] = best;
}
