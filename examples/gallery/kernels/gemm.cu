// C = A·Bᵀ in half precision, as a linear layer computes it: A is m×k, B is n×k and C is m×n.
// Tiles arrive by cp.async through a ring of STAGES buffers. Hopper multiplies them with wgmma, and
// other GPUs with mma.sync.
#include <cuda_fp16.h>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
#include "wgmma.cuh"
#define ON_HOPPER(instruction) asm volatile(instruction ::: "memory")
#else
#define ON_HOPPER(instruction)
#endif

namespace tensor {

// A row of a tile is 64 halves, in eight chunks that are swizzled across the banks.
constexpr int BK = 64, PITCH = BK * 2;

__device__ inline unsigned chunk_at(unsigned tile, int row, int chunk) {
    return tile + row * PITCH + (chunk ^ row % 8) * 16;
}

// Starts to copy a tile. Rows from `rows` on become zeros.
template <int ROWS, int THREADS>
__device__ void fetch(unsigned tile, const __half* from, int rows, int k) {
#pragma unroll
    for (int first = 0; first < ROWS; first += THREADS / 8) {
        const int row = first + threadIdx.x / 8, chunk = threadIdx.x % 8;
        if (ROWS * 8 >= THREADS || row < ROWS)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(chunk_at(tile, row, chunk)),
                         "l"(from + min(row, rows - 1) * k + chunk * 8), "r"(row < rows ? 16 : 0));
    }
}

__device__ inline void load_matrices(unsigned (&to)[4], unsigned address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
}

// Adds to each warp's 16 × BN sums the product of the tiles' columns from 16 * step on.
template <int BN>
__device__ void multiply(float* sums, unsigned a_tile, unsigned b_tile, int step) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
    wgmma::multiply<BN>(sums, a_tile + threadIdx.x / 128 * 64 * PITCH + step * 32, b_tile + step * 32);
#else
    const int lane = threadIdx.x % 32;
    unsigned a[4], b[4];
    load_matrices(a, chunk_at(a_tile, threadIdx.x / 32 * 16 + lane % 16, step * 2 + lane / 16));
#pragma unroll
    for (int j = 0; j < BN / 8; j++, sums += 4) {
        if (j % 2 == 0) load_matrices(b, chunk_at(b_tile, (j + lane / 16) * 8 + lane % 8, step * 2 + lane / 8 % 2));
        asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
            "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
            : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[j % 2 * 2]), "r"(b[j % 2 * 2 + 1]));
    }
#endif
}

__device__ inline void store(__half* to, float x, float y) { *reinterpret_cast<__half2*>(to) = __floats2half2_rn(x, y); }
__device__ inline void store(float* to, float x, float y) { *reinterpret_cast<float2*>(to) = {x, y}; }

// A block computes BM × BN of C, with a warp for every 16 rows. With several blocks along z, each
// takes a share of k, and writes an m × n matrix of its own.
template <typename Sum, int BM, int BN, int STAGES>
__global__ void __launch_bounds__(BM * 2)
gemm(Sum* __restrict__ c, const __half* __restrict__ a, const __half* __restrict__ b, int m, int n, int k) {
    extern __shared__ char ring[];
    // The swizzle repeats every 1,024 bytes, and must start at a multiple of that.
    const unsigned base = (__cvta_generic_to_shared(ring) + 1023) & ~1023;
    auto stage_of = [&](int tile) { return base + tile % STAGES * (BM + BN) * PITCH; };
    const int top = blockIdx.x * BM, left = blockIdx.y * BN;
    const int skipped = k / BK * blockIdx.z / gridDim.z, tiles = k / BK * (blockIdx.z + 1) / gridDim.z - skipped;
    a += size_t(top) * k + skipped * BK;
    b += size_t(left) * k + skipped * BK;
    c += size_t(blockIdx.z) * m * n;

    auto start = [&](int tile) {
        if (tile < tiles) {
            fetch<BM, BM * 2>(stage_of(tile), a + tile * BK, m - top, k);
            fetch<BN, BM * 2>(stage_of(tile) + BM * PITCH, b + tile * BK, BN, k);
        }
        asm volatile("cp.async.commit_group;");
    };
    // Two stages are being multiplied at any time, and the others are being filled.
    for (int tile = 0; tile < STAGES - 2; tile++) start(tile);

    float sums[BN / 2] = {};
    for (int tile = 0; tile < tiles; tile++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 3) : "memory");
        ON_HOPPER("fence.proxy.async.shared::cta;");
        __syncthreads();
        ON_HOPPER("wgmma.fence.sync.aligned;");
#pragma unroll
        for (int step = 0; step < BK / 16; step++) multiply<BN>(sums, stage_of(tile), stage_of(tile) + BM * PITCH, step);
        ON_HOPPER("wgmma.commit_group.sync.aligned;");
        start(tile + STAGES - 2);
        ON_HOPPER("wgmma.wait_group.sync.aligned 1;");
    }
    ON_HOPPER("wgmma.wait_group.sync.aligned 0;");
    // Keeps the compiler from reading a sum before that wait.
#pragma unroll
    for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");

#pragma unroll
    for (int half = 0; half < 2; half++) {
        const int row = top + threadIdx.x / 32 * 16 + half * 8 + threadIdx.x % 32 / 4;
        if (row >= m) break;
        Sum* out = c + size_t(row) * n + left + threadIdx.x % 4 * 2;
#pragma unroll
        for (int j = 0; j < BN / 8; j++) store(out + j * 8, sums[j * 4 + half * 2], sums[j * 4 + half * 2 + 1]);
    }
}

// Adds up the matrices of a product that was split along k. A thread takes two elements.
template <int SPLITS>
__global__ void add_parts(__half* __restrict__ c, const float2* __restrict__ parts, int m, int n) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x, pairs = m * n / 2;
    if (i >= pairs) return;
    float2 sum = {};
#pragma unroll
    for (int split = 0; split < SPLITS; split++) {
        const float2 part = parts[split * pairs + i];
        sum = {sum.x + part.x, sum.y + part.y};
    }
    store(c + 2 * i, sum.x, sum.y);
}

}  // namespace tensor
