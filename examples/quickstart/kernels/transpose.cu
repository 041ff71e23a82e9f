// Transposes an n × n matrix. A block of TILE × ROWS threads transposes one square tile in
// shared memory, so that both its reads and its writes are coalesced.
extern "C" __global__ void transpose(float* __restrict__ out, const float* __restrict__ input, int n) {
    __shared__ float tile[TILE][TILE + PAD];
    const int x = threadIdx.x, row0 = blockIdx.y * TILE, column0 = blockIdx.x * TILE;
#pragma unroll
    for (int step = 0; step < TILE; step += ROWS) {
        const int y = step + threadIdx.y;
        if (row0 + y < n && column0 + x < n) tile[y][x] = input[(size_t)(row0 + y) * n + column0 + x];
    }
    __syncthreads();
#pragma unroll
    for (int step = 0; step < TILE; step += ROWS) {
        const int y = step + threadIdx.y;
        if (column0 + y < n && row0 + x < n) out[(size_t)(column0 + y) * n + row0 + x] = tile[x][y];
    }
}
