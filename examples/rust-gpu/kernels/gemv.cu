// y = a × x, with one warp for each row. gemv.rs is the same kernel.
template <int WARPS, int UNROLL>
__global__ void gemv(float* y, const float* a, const float* x, size_t rows, size_t cols) {
    const size_t warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const size_t row = blockIdx.x * size_t{WARPS} + warp;
    if (row >= rows) return;
    const float4* a4 = reinterpret_cast<const float4*>(a + row * cols);
    const float4* x4 = reinterpret_cast<const float4*>(x);
    float sum = 0;
    for (size_t at = lane; at < cols / 4; at += 32 * UNROLL) {
        float4 loaded[UNROLL];
#pragma unroll
        for (int i = 0; i < UNROLL; i++) loaded[i] = a4[at + 32 * i];
#pragma unroll
        for (int i = 0; i < UNROLL; i++) {
            const float4 p = loaded[i], q = x4[at + 32 * i];
            sum += p.x * q.x + p.y * q.y + p.z * q.z + p.w * q.w;
        }
    }
    for (int distance = 16; distance; distance /= 2) sum += __shfl_down_sync(~0u, sum, distance);
    if (lane == 0) y[row] = sum;
}
