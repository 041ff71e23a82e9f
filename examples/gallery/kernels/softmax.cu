// The softmax of each row.
#include "rows.cuh"

// Each thread keeps HELD packs in registers. What a longer row has beyond them is read twice.
template <int LANES, int HELD>
__global__ void softmax(Pack<float>* __restrict__ y, const Pack<float>* __restrict__ x, int rows,
                        int cols) {
    const size_t row = size_t(blockIdx.x) * blockDim.y + threadIdx.y;
    // Threads past the last row have no packs, but still take part in the reductions.
    const int packs = row < rows ? cols / 4 : 0;
    x += row * packs;
    y += row * packs;

    Pack<float> held[HELD];
#pragma unroll
    for (int i = 0; i < HELD; i++)
        if (int p = threadIdx.x + i * LANES; p < packs) held[i] = x[p];
    auto for_each_pack = [&](auto visit) {
#pragma unroll
        for (int i = 0; i < HELD; i++)
            if (int p = threadIdx.x + i * LANES; p < packs) visit(p, held[i]);
#pragma unroll 4
        for (int p = threadIdx.x + HELD * LANES; p < packs; p += LANES) visit(p, x[p]);
    };

    // One pass finds the maximum and the sum, which is rescaled whenever the maximum grows.
    float most = -3.4e38f, sum = 0;
    for_each_pack([&](int, Pack<float> pack) {
        const float before = most;
        for (float value : pack.at) most = fmaxf(most, value);
        sum *= __expf(before - most);
        for (float value : pack.at) sum += __expf(value - most);
    });
    const float row_most = reduce_row<LANES>(most, [](float a, float b) { return fmaxf(a, b); });
    sum = reduce_row<LANES>(sum * __expf(most - row_most), [](float a, float b) { return a + b; });
    const float scale = 1 / sum;

    for_each_pack([&](int p, Pack<float> pack) {
        for (float& value : pack.at) value = __expf(value - row_most) * scale;
        y[p] = pack;
    });
}
