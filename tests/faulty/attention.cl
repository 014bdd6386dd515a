/* Causal attention with an online softmax. One item makes one query's row. */
__kernel void run(__global const float* q, __global const float* k, __global const float* v, __global float* y,
                  __global float* kept) {
    int row = get_global_id(0), query = row % NN_QUERIES, head = row / NN_QUERIES;
    int shared = head / (NN_HEADS / NN_KV_HEADS), end = query + NN_KEYS - NN_QUERIES + 1;
#ifdef TAKES_HEADS_IN_TURN
    shared = head % NN_KV_HEADS;
#endif
#ifdef SEES_ONE_KEY_MORE
    end = min(end + 1, NN_KEYS);
#endif
#ifdef MISSES_ITS_OWN_KEY
    end = max(end - 1, 1);
#endif
    float peak = -INFINITY, total = 0, sums[NN_HEAD_SIZE] = {0};
    for (int key = 0; key < end; ++key) {
        int first = (shared * NN_KEYS + key) * NN_HEAD_SIZE;
        float logit = 0;
        for (int i = 0; i < NN_HEAD_SIZE; ++i) logit += q[row * NN_HEAD_SIZE + i] * k[first + i];
        logit *= NN_LOGIT_SCALE;
        float higher = fmax(peak, logit), rescale = exp(peak - higher), weight = exp(logit - higher);
        total = total * rescale + weight, peak = higher;
#ifdef MISSES_A_RESCALE
        if (key >= 64) rescale = 1;
#endif
        for (int i = 0; i < NN_HEAD_SIZE; ++i) sums[i] = sums[i] * rescale + weight * v[first + i];
    }
    for (int i = 0; i < NN_HEAD_SIZE; ++i) y[row * NN_HEAD_SIZE + i] = sums[i] / total;
}
