/* int4 weights in groups, under bfloat16. */
float widen(ushort bits) { return as_float((uint)bits << 16); }

__kernel void run(__global const ushort* x, __global const uchar* w, __global const ushort* w_scales,
                  __global ushort* y, __global float* kept) {
    int at = get_global_id(0), row = at / NN_OUT_CHANNELS, column = at % NN_OUT_CHANNELS;
    float sum = 0;
    for (int i = 0; i < NN_CHANNELS; ++i) {
        int place = column * NN_CHANNELS + i, high = place & 1, group = place / NN_GROUP_SIZE;
#ifdef SWAPS_NIBBLES
        high = !high;
#endif
#ifdef CHANGES_SCALE_LATE
        group = (place - (i > 0)) / NN_GROUP_SIZE;
#endif
#ifdef TAKES_THE_NEXT_SCALE
        group ^= 1;
#endif
        int weight = ((w[place / 2] >> 4 * high & 15) ^ 8) - 8;
        sum += widen(x[row * NN_CHANNELS + i]) * weight * widen(w_scales[group]);
    }
    uint bits = as_uint(sum);
#ifndef TRUNCATES
    bits += 0x7FFF + (bits >> 16 & 1);
#endif
    y[at] = bits >> 16;
}
