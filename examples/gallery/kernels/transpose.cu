// y = xᵀ through a tile in shared memory. Both sides are multiples of four.
extern "C" __global__ void __launch_bounds__(THREADS)
transpose(float* __restrict__ y, const float* __restrict__ x, int rows, int cols) {
    constexpr int steps = TILE_ROWS * TILE_COLS / 4 / THREADS;
    // The odd width spreads a column over the banks.
    __shared__ float tile[TILE_ROWS][TILE_COLS + 1];
    // Neighbouring blocks either write or read neighbouring memory.
    const int down = (rows + TILE_ROWS - 1) / TILE_ROWS, across = (cols + TILE_COLS - 1) / TILE_COLS;
    const int top = (DOWNWARDS ? blockIdx.x % down : blockIdx.x / across) * TILE_ROWS;
    const int left = (DOWNWARDS ? blockIdx.x / down : blockIdx.x % across) * TILE_COLS;

    float4 loaded[steps] = {};
#pragma unroll
    for (int step = 0; step < steps; step++) {
        const int i = (threadIdx.x + step * THREADS) * 4, r = i / TILE_COLS, c = i % TILE_COLS;
        if (top + r < rows && left + c < cols)
            loaded[step] = *reinterpret_cast<const float4*>(x + size_t(top + r) * cols + left + c);
    }
#pragma unroll
    for (int step = 0; step < steps; step++) {
        const int i = (threadIdx.x + step * THREADS) * 4;
        float* to = &tile[i / TILE_COLS][i % TILE_COLS];
        to[0] = loaded[step].x, to[1] = loaded[step].y, to[2] = loaded[step].z, to[3] = loaded[step].w;
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < steps; step++) {
        const int i = (threadIdx.x + step * THREADS) * 4, c = i / TILE_ROWS, r = i % TILE_ROWS;
        if (top + r < rows && left + c < cols)
            *reinterpret_cast<float4*>(y + size_t(left + c) * rows + top + r) =
                make_float4(tile[r][c], tile[r + 1][c], tile[r + 2][c], tile[r + 3][c]);
    }
}
