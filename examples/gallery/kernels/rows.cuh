// For kernels in which LANES threads share a row, and a block has blockDim.y rows.
#pragma once

// Sixteen bytes, which move in one instruction.
template <typename T>
struct alignas(16) Pack {
    static constexpr int size = 16 / sizeof(T);
    T at[size];
};

// Combines one value from each of a row's threads, and gives all of them the result.
template <int LANES, typename Combine>
__device__ float reduce_row(float value, Combine combine) {
#pragma unroll
    for (int step = (LANES < 32 ? LANES : 32) / 2; step > 0; step /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, step));
    if constexpr (LANES > 32) {
        constexpr int warps = LANES / 32;
        // Each `Combine` has an array of its own, so one barrier is enough.
        __shared__ float partial[32];
        float* own = partial + threadIdx.y * warps;
        if (threadIdx.x % 32 == 0) own[threadIdx.x / 32] = value;
        __syncthreads();
        value = reduce_row<warps>(own[threadIdx.x % warps], combine);
    }
    return value;
}
