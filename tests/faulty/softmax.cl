// Sound, unless one of the macros below is defined.
kernel void run(global const float* x, global float* y, global float* kept) {
    const int first = get_global_id(0) * NN_CHANNELS, end = first + NN_CHANNELS;
    float peak = -INFINITY, total = 0;
    for (int i = first; i < end; i++) peak = max(peak, x[i]);
#ifdef KEEPS_THE_PEAK_IN
    peak = 0;
#endif
    for (int i = first; i < end; i++) total += y[i] = exp(x[i] - peak);
#ifdef GIVES_ZEROS
    total = INFINITY;
#endif
    for (int i = first; i < end; i++) y[i] /= total;
}
