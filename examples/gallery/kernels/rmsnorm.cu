// y = x / sqrt(mean(x²) + eps) * weight, for each row.
#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "rows.cuh"

// Each thread keeps HELD packs in registers. What a longer row has beyond them is read twice.
template <typename T, int LANES, int HELD>
__global__ void rmsnorm(Pack<T>* __restrict__ y, const Pack<T>* __restrict__ x,
                        const Pack<T>* __restrict__ weight, int rows, int cols, float eps) {
    const size_t row = size_t(blockIdx.x) * blockDim.y + threadIdx.y;
    // Threads past the last row have no packs, but still take part in the reduction.
    const int packs = row < rows ? cols / Pack<T>::size : 0;
    x += row * packs;
    y += row * packs;

    Pack<T> held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (int p = threadIdx.x + i * LANES; p < packs) held[i] = x[p];
    auto for_each_pack = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (int p = threadIdx.x + i * LANES; p < packs) visit(p, held[i]);
        for (int p = threadIdx.x + HELD * LANES; p < packs; p += LANES) visit(p, x[p]);
    };

    float squares = 0;
    for_each_pack([&](int, Pack<T> pack) {
        for (T value : pack.at) squares += float(value) * float(value);
    });
    squares = reduce_row<LANES>(squares, [](float a, float b) { return a + b; });
    const float scale = rsqrtf(squares / cols + eps);

    for_each_pack([&](int p, Pack<T> pack) {
        const Pack<T> weights = weight[p];
#pragma unroll
        for (int j = 0; j < Pack<T>::size; j++)
            pack.at[j] = T(float(pack.at[j]) * scale * float(weights.at[j]));
        y[p] = pack;
    });
}
