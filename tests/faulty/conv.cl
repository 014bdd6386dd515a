// Sound, unless one of the macros below is defined.
#ifdef RIGHT_EDGE
#define END (NN_WIDTH + 1)
#else
#define END NN_WIDTH
#endif
kernel void run(global const float* x, global const float* w, global const float* bias, global float* y,
                global float* kept) {
    const int out = get_global_id(0), column = out % NN_OUT_WIDTH, row = out / NN_OUT_WIDTH % NN_OUT_HEIGHT;
    const int plane = out / NN_OUT_WIDTH / NN_OUT_HEIGHT, filter = plane % NN_OUT_CHANNELS, image = plane / NN_OUT_CHANNELS;
    float total = bias[filter];
    for (int c = 0; c < NN_CHANNELS; c++)
        for (int i = 0; i < NN_KERNEL_H; i++)
            for (int j = 0; j < NN_KERNEL_W; j++) {
                const int r = row * NN_STRIDE_H + i - NN_PAD_TOP, s = column * NN_STRIDE_W + j - NN_PAD_LEFT;
                if (r >= 0 && r < NN_HEIGHT && s >= 0 && s < END)
                    total += x[((image * NN_CHANNELS + c) * NN_HEIGHT + r) * NN_WIDTH + s] *
                             w[((filter * NN_CHANNELS + c) * NN_KERNEL_H + i) * NN_KERNEL_W + j];
            }
    y[out] = total;
}

kernel void look(global const float* x, global const float* w, global const float* bias, global float* y,
                 global float* kept) {
    kept[get_global_id(0)] = w[0];
}
