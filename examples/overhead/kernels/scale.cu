extern "C" __global__ void scale(float* out, const float* input, int n) {
    for (int step = 0; step < ITEMS; step++) {
        const int i = (blockIdx.x * ITEMS + step) * blockDim.x + threadIdx.x;
        if (i < n) out[i] = 2 * input[i];
    }
}
