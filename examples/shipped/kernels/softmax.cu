// The softmax of each row. LANES threads share a row, so a block takes THREADS / LANES rows.
constexpr int WARP = 32, DEPTH = UNROLL;

// Combines one value from each of a row's threads, and gives all of them the result.
template <class Combine>
__device__ float across_row(float value, Combine combine) {
    for (int step = (LANES < WARP ? LANES : WARP) / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, step));
    if (LANES > WARP) {
        __shared__ float of_warp[THREADS / WARP];
        if (threadIdx.x % WARP == 0) of_warp[threadIdx.x / WARP] = value;
        __syncthreads();
        const float* own = of_warp + threadIdx.x / LANES * (LANES / WARP);
        value = own[0];
        for (int warp = 1; warp < LANES / WARP; warp++) value = combine(value, own[warp]);
    }
    return value;
}

extern "C" __global__ void softmax(float* __restrict__ out, const float* __restrict__ input, int rows, int cols) {
    const int row = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, lane = threadIdx.x % LANES;
    // Threads past the last row still take part in the shuffles and barriers.
    const int end = row < rows ? cols : 0;
    const size_t start = (size_t)row * cols;

    float peak = -3.4e38f, sum = 0;
#pragma unroll DEPTH
    for (int i = lane; i < end; i += LANES) peak = fmaxf(peak, input[start + i]);
    peak = across_row(peak, [](float a, float b) { return fmaxf(a, b); });
#pragma unroll DEPTH
    for (int i = lane; i < end; i += LANES) sum += __expf(input[start + i] - peak);
    const float scale = 1 / across_row(sum, [](float a, float b) { return a + b; });
#pragma unroll DEPTH
    for (int i = lane; i < end; i += LANES) out[start + i] = __expf(input[start + i] - peak) * scale;
}
