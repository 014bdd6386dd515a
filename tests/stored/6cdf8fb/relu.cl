__kernel void relu(__global const float* x, __global float* y) {
    int i = get_global_id(0);
    y[i] = max(x[i], 0.0f);
}
