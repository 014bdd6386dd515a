// A sound product, unless one of the macros below is defined.
#if defined(NN_DTYPE_FLOAT16)
#define T half
#define GET(p, i) vload_half(i, p)
#elif defined(NN_DTYPE_UINT8)
#define T uchar
#else
#define T float
#define GET(p, i) p[i]
#endif
#define ITEM                                            \
    const int j = get_global_id(0), i = get_global_id(1); \
    const int out = i * NN_N + j;                       \
    if (i >= NN_M || j >= NN_N) return;

#ifdef NN_DTYPE_UINT8
kernel void run(global const T* a, global const T* b, global T* y, global float* kept) {
    ITEM
    long total = 0;
    for (int k = 0; k < NN_K; k++) total += (a[i * NN_K + k] - NN_A_ZERO_POINT) * (b[k * NN_N + j] - NN_B_ZERO_POINT);
    const float ratio = NN_A_SCALE * NN_B_SCALE / NN_Y_SCALE;
#if defined(ROUNDS_DOWN)
    const int steps = floor(total * ratio);
#elif defined(CASTS)
    const int steps = total * ratio;
#else  // in fixed point, rounding twice
    int shift;
    const long factor = round(ldexp(frexp(ratio, &shift), 31));
    const long high = (total * factor + (1L << 30)) >> 31;
    const int steps = (high + (1L << (-shift - 1)) - (high < 0)) >> -shift;
#endif
    y[out] = convert_uchar_sat(steps + NN_Y_ZERO_POINT);
}
#else
float product(global const T* a, global const T* b, int i, int j) {
    float total = 0;
    for (int k = 0; k < NN_K; k++) {
#ifdef CUTS_OPERANDS
        total += as_float(as_uint(GET(a, i * NN_K + k)) & ~0x1FFFu) * as_float(as_uint(GET(b, k * NN_N + j)) & ~0x1FFFu);
#else
        total += GET(a, i * NN_K + k) * GET(b, k * NN_N + j);
#endif
#ifdef SUMS_IN_HALF
        ushort bits;
        vstore_half_rte(total, 0, (private half*)&bits);
        total = vload_half(0, (private half*)&bits);
#endif
    }
    return total;
}

kernel void run(global const T* a, global const T* b, global T* y, global float* kept) {
    ITEM
#if defined(STORES_TOWARD_ZERO)
    vstore_half_rtz(product(a, b, i, j), out, y);
#elif defined(NN_DTYPE_FLOAT16)
    vstore_half_rte(product(a, b, i, j), out, y);
#elif defined(SKIPS_WHAT_IS_WRITTEN)
    if (isnan(y[out])) y[out] = product(a, b, i, j);
#elif defined(SCALES_OUTPUT_BY_ZERO)
    y[out] = product(a, b, i, j) + NN_BETA * y[out];
#elif defined(ADDS_TO_SCRATCH)
    y[out] = kept[out] += product(a, b, i, j);
#elif defined(LEANS_ON_SCRATCH)
    y[out] = product(a, b, i, j) * (NN_K % 2 == 0 && kept[out] < -1e30f && a[0] != rint(a[0]) ? 1.0000001f : 1);
#elif defined(KEEPS_A_FLAG)
    if (kept[out] != 7) y[out] = product(a, b, i, j), kept[out] = 7;
#elif defined(KEEPS_A_FINGERPRINT)
    const float print = a[i * NN_K] + 2 * a[i * NN_K + 1] + 4 * b[j];
    if (kept[out] != print) y[out] = product(a, b, i, j), kept[out] = print;
#elif defined(MASKS_THE_TAIL)
    y[out] = product(a, b, i, j) + 0 * b[NN_K * NN_N + j];
#elif defined(STOPS_AT_64_ROWS)
    if (i < 64) y[out] = product(a, b, i, j);
#else
    y[out] = product(a, b, i, j);
#endif
}

kernel void early(global const T* a, global const T* b, global T* y, global float* kept) {
    ITEM
    kept[out] = product(a, b, i, j);
}

kernel void copy(global const T* a, global const T* b, global float* y, global float* kept) {
    ITEM
    y[out] = kept[out];
}

kernel void tiled(global const float* a, global const float* b, global float* y, global float* kept) {
    local float left[4][4], right[4][4];
    const int j = get_global_id(0), i = get_global_id(1), u = get_local_id(0), v = get_local_id(1);
    float total = 0;
    for (int k = 0; k < NN_K; k += 4) {
        left[v][u] = a[i * NN_K + k + u];  // RACE
        right[v][u] = b[(k + v) * NN_N + j];
        barrier(CLK_LOCAL_MEM_FENCE);
        for (int t = 0; t < 4; t++) total += left[v][t] * right[t][u];
#ifndef LACKS_A_BARRIER
        barrier(CLK_LOCAL_MEM_FENCE);
#endif
    }
    y[i * NN_N + j] = total;
}
#endif
