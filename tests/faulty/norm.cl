// Sound, unless one of the macros below is defined.
kernel void run(global const float* x, global const float* scale, global const float* bias, global float* y,
                global float* kept) {
    global const float* row = x + get_global_id(0) * NN_CHANNELS;
    float total = 0, squares = 0;
    for (int i = 0; i < NN_CHANNELS; i++) total += row[i];
    const float mean = total / NN_CHANNELS;
#ifdef ONE_PASS
    for (int i = 0; i < NN_CHANNELS; i++) squares += row[i] * row[i];
    const float variance = squares / NN_CHANNELS - mean * mean;
#else
    for (int i = 0; i < NN_CHANNELS; i++) squares += pown(row[i] - mean, 2);
    const float variance = squares / NN_CHANNELS;
#endif
#ifdef LACKS_EPSILON
    const float deviation = sqrt(variance);
#else
    const float deviation = sqrt(variance + NN_EPSILON);
#endif
    for (int i = 0; i < NN_CHANNELS; i++) y[row - x + i] = (row[i] - mean) / deviation * scale[i] + bias[i];
}
