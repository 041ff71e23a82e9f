// out = 2 x + y, in runs of ITEMS for each thread.
extern "C" __global__ void axpy(float* out, const float* x, const float* y, int n) {
    const int first = blockIdx.x * blockDim.x * ITEMS + threadIdx.x;
#pragma unroll
    for (int item = 0; item < ITEMS; item++) {
        const int i = first + item * blockDim.x;
        if (i < n) out[i] = 2 * x[i] + y[i];
    }
}
