// *total += Σ x², as in clipping gradients. It has host code, so it needs nvcc.
#include <algorithm>
#include <cstdint>
#include <cub/block/block_reduce.cuh>

namespace gradients {

template <int BLOCK, int LOADS>
__global__ void __launch_bounds__(BLOCK)
sum_squares(float* total, const float* __restrict__ x, int64_t n) {
    const float4* packs = reinterpret_cast<const float4*>(x);
    const int64_t count = n / 4, stride = int64_t(gridDim.x) * BLOCK * LOADS;
    float sum = 0;
    for (int64_t p = int64_t(blockIdx.x) * BLOCK * LOADS + threadIdx.x; p < count; p += stride) {
        float4 loaded[LOADS] = {};
#pragma unroll
        for (int i = 0; i < LOADS; i++)
            if (p + i * BLOCK < count) loaded[i] = packs[p + i * BLOCK];
        for (float4 v : loaded) sum += v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w;
    }
    if (int64_t i = count * 4 + threadIdx.x; blockIdx.x == 0 && i < n) sum += x[i] * x[i];

    using Reduce = cub::BlockReduce<float, BLOCK>;
    __shared__ typename Reduce::TempStorage storage;
    sum = Reduce(storage).Sum(sum);
    if (threadIdx.x == 0) atomicAdd(total, sum);
}

}  // namespace gradients

// The hard-coded launch that tuner.toml takes its default from.
extern "C" void launch_sum_squares(float* total, const float* x, int64_t n, int sm_count,
                                   cudaStream_t stream) {
    const int blocks = std::min<int64_t>((n + 2047) / 2048, sm_count * 4);
    gradients::sum_squares<256, 2><<<blocks, 256, 0, stream>>>(total, x, n);
}
