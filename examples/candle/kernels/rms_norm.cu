// Divides each row by its root mean square, and multiplies it by the weights. LANES threads share a row.
template <int THREADS, int LANES, int UNROLL>
__global__ void __launch_bounds__(THREADS)
    rms_norm(float* __restrict__ y, const float* __restrict__ x, const float* __restrict__ weight, int rows,
             int cols, float eps) {
    const int lane = threadIdx.x % LANES;
    const long long row = (long long)blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES;
    // A thread past the last row has no columns, and still takes part in the sums.
    const int end = row < rows ? cols : 0;

    float sum = 0;
#pragma unroll UNROLL
    for (int col = lane; col < end; col += LANES) sum += x[row * cols + col] * x[row * cols + col];
    for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
    if (LANES > 32) {
        __shared__ float warp_sums[THREADS / 32];
        warp_sums[threadIdx.x / 32] = sum;
        __syncthreads();
        sum = 0;
        for (int warp = 0; warp < LANES / 32; ++warp) sum += warp_sums[(threadIdx.x - lane) / 32 + warp];
    }

    const float scale = rsqrtf(sum / cols + eps);
#pragma unroll UNROLL
    for (int col = lane; col < end; col += LANES) y[row * cols + col] = x[row * cols + col] * scale * weight[col];
}
