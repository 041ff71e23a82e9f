// C = A·Bᵀ on tensor cores, with CUTLASS. A and B hold halves, C floats, and all are n × n.
#include <cstdint>
#include <cutlass/cutlass.h>
#include <cutlass/gemm/kernel/default_gemm.h>

using cutlass::half_t;
using cutlass::gemm::GemmShape;
using cutlass::layout::ColumnMajor;
using cutlass::layout::RowMajor;

template <int BM, int BN, int BK, int WM, int WN, int STAGES>
using Gemm = typename cutlass::gemm::kernel::DefaultGemm<
    half_t, RowMajor, 8, half_t, ColumnMajor, 8, float, RowMajor, float, cutlass::arch::OpClassTensorOp,
    cutlass::arch::Sm80, GemmShape<BM, BN, BK>, GemmShape<WM, WN, BK>, GemmShape<16, 8, 16>,
    cutlass::epilogue::thread::LinearCombination<float, 4, float, float>,
    cutlass::gemm::threadblock::GemmIdentityThreadblockSwizzle<>, STAGES, false,
    cutlass::arch::OpMultiplyAdd>::GemmKernel;

template <int BM, int BN, int BK, int WM, int WN, int STAGES>
__global__ void __launch_bounds__(32 * (BM / WM) * (BN / WN)) gemm(float* c, half_t* a, half_t* b, int n) {
    using Kernel = Gemm<BM, BN, BK, WM, WN, STAGES>;
    static_assert(sizeof(typename Kernel::SharedStorage) <= STAGES * (BM + BN) * BK * sizeof(half_t));
    extern __shared__ int4 memory[];
    const typename Kernel::Params params({n, n, n}, {n / BM, n / BN, 1}, {a, n}, {b, n}, {c, n}, {c, n}, {1.f, 0.f});
    Kernel()(params, *reinterpret_cast<typename Kernel::SharedStorage*>(memory));
}

// The launcher
extern "C" void launch_gemm(float* c, half_t* a, half_t* b, int32_t n, cudaStream_t stream) {
    gemm<64, 64, 32, 32, 32, 3><<<dim3(n / 64, n / 64), 128, 3 * 128 * 32 * 2, stream>>>(c, a, b, n);
}
