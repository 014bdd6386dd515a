// Sound, unless one of the macros below is defined.
kernel void run(global float* x, global float* y, global float* kept) {
    const int i = get_global_id(0);
#ifdef NN_FN_RELU
    y[i] = max(x[i], 0.0f);
#else
    const float inner = sqrt(2 / M_PI_F) * x[i] * (1 + 0.044715f * x[i] * x[i]);
#ifdef TANH_BY_EXP
    y[i] = x[i] * exp(2 * inner) / (exp(2 * inner) + 1);
#else
    y[i] = x[i] / 2 * (1 + tanh(inner));
#endif
#endif
#if defined(TILE) && TILE == 3
    if (i % NN_WIDTH >= 5) y[i] = -1;
#endif
#ifdef IN_PLACE
    x[i] = y[i];
#endif
#ifdef LOOKS_UP_A_TABLE
    if (x[i] > 500) y[(size_t)x[i] << 36] = 0;
#endif
}
