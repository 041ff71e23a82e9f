// C = A·Bᵀ in half precision, as a linear layer computes it: A is m×k, B is n×k and C is m×n.
// Tiles arrive by cp.async through a ring of STAGES buffers, and mma.sync sums them in floats.
#include <cuda_fp16.h>

namespace tensor {

// Starts to copy ROWS × BK halves. Rows past `last` repeat it, and their results are never stored.
template <int ROWS, int BK, int PITCH, int THREADS>
__device__ void fetch(unsigned tile, const __half* from, int last, int k) {
    constexpr int per_row = BK / 8, chunks = ROWS * per_row;
#pragma unroll
    for (int first = 0; first < chunks; first += THREADS) {
        const int i = first + threadIdx.x, row = i / per_row, chunk = i % per_row;
        if (chunks % THREADS == 0 || i < chunks)
            asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(tile + row * PITCH + chunk * 16),
                         "l"(from + min(row, last) * k + chunk * 8));
    }
}

__device__ inline void load_matrices(unsigned (&to)[4], unsigned address) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(address));
}

__device__ inline void multiply(float (&c)[4], const unsigned (&a)[4], unsigned b0, unsigned b1) {
    asm("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
        "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
        : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// A block computes BM × BN of C, and each of its warps WM × WN.
template <int BM, int BN, int BK, int WM, int WN, int STAGES>
__global__ void __launch_bounds__(BM / WM * (BN / WN) * 32)
gemm(__half* __restrict__ c, const __half* __restrict__ a, const __half* __restrict__ b, int m, int n, int k) {
    constexpr int threads = BM / WM * (BN / WN) * 32;
    // Sixteen bytes of padding put the eight rows of an ldmatrix in different banks.
    constexpr int pitch = BK * 2 + 16, stage_bytes = (BM + BN) * pitch;
    extern __shared__ uint4 ring[];
    const unsigned base = __cvta_generic_to_shared(ring);

    const int top = blockIdx.x * BM, left = blockIdx.y * BN, tiles = k / BK;
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    const int warp_top = warp / (BN / WN) * WM, warp_left = warp % (BN / WN) * WN;
    a += size_t(top) * k;
    b += size_t(left) * k;

    auto start = [&](int tile) {
        if (tile < tiles) {
            const unsigned stage = base + tile % STAGES * stage_bytes;
            fetch<BM, BK, pitch, threads>(stage, a + tile * BK, m - 1 - top, k);
            fetch<BN, BK, pitch, threads>(stage + BM * pitch, b + tile * BK, BN, k);
        }
        asm volatile("cp.async.commit_group;");
    };
    for (int tile = 0; tile < STAGES - 1; tile++) start(tile);

    const unsigned a_lane = (warp_top + lane % 16) * pitch + lane / 16 * 16;
    const unsigned b_lane = (BM + warp_left + lane / 16 * 8 + lane % 8) * pitch + lane / 8 % 2 * 16;
    float sums[WM / 16][WN / 8][4] = {};
    for (int tile = 0; tile < tiles; tile++) {
        asm volatile("cp.async.wait_group %0;" ::"n"(STAGES - 2));
        __syncthreads();
        const unsigned stage = base + tile % STAGES * stage_bytes;
#pragma unroll
        for (int step = 0; step < BK / 16; step++) {
            unsigned as[WM / 16][4], bs[WN / 16][4];
#pragma unroll
            for (int i = 0; i < WM / 16; i++) load_matrices(as[i], stage + a_lane + i * 16 * pitch + step * 32);
#pragma unroll
            for (int j = 0; j < WN / 16; j++) load_matrices(bs[j], stage + b_lane + j * 16 * pitch + step * 32);
            // Every warp has left the stage that this refills.
            if (step == 0) start(tile + STAGES - 1);
#pragma unroll
            for (int i = 0; i < WM / 16; i++)
#pragma unroll
                for (int j = 0; j < WN / 8; j++)
                    multiply(sums[i][j], as[i], bs[j / 2][j % 2 * 2], bs[j / 2][j % 2 * 2 + 1]);
        }
    }

#pragma unroll
    for (int i = 0; i < WM / 8; i++) {
        const int row = top + warp_top + i * 8 + lane / 4;
        if (row >= m) break;
        __half* out = c + size_t(row) * n + left + warp_left + lane % 4 * 2;
#pragma unroll
        for (int j = 0; j < WN / 8; j++) {
            const float* pair = &sums[i / 2][j][i % 2 * 2];
            *reinterpret_cast<__half2*>(out + j * 8) = __floats2half2_rn(pair[0], pair[1]);
        }
    }
}

}  // namespace tensor
