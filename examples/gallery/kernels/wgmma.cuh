// Hopper's asynchronous matrix product, on tiles in shared memory whose rows are 128 swizzled bytes.
#pragma once

namespace wgmma {

__device__ inline unsigned long long describe(unsigned tile) {
    constexpr unsigned long long swizzle_128 = 1, eight_rows = 1024;
    return swizzle_128 << 62 | eight_rows / 16 << 32 | 1 << 16 | (tile & 0x3ffff) / 16;
}

// The instruction lists each accumulator. The tiles are %0 and %1, so each list extends the last.
#define NAMES_16 "%2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17"
#define NAMES_32 NAMES_16 ", %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33"
#define NAMES_64                                                                                \
    NAMES_32 ", %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49" \
             ", %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, %64, %65"
#define SUMS_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SUMS_16(i) SUMS_4(i), SUMS_4(i + 4), SUMS_4(i + 8), SUMS_4(i + 12)
#define MULTIPLY(SHAPE, NAMES, ...)                                                                        \
    asm volatile("wgmma.mma_async.sync.aligned." SHAPE ".f32.f16.f16 {" NAMES "}, %0, %1, 1, 1, 1, 0, 0;" \
                 : "+l"(a), "+l"(b), __VA_ARGS__)

// Four warps start sums += A·Bᵀ, where A is 64 × 16 and B is N × 16.
template <int N>
__device__ void multiply(float* sums, unsigned a_tile, unsigned b_tile) {
    auto a = describe(a_tile), b = describe(b_tile);
    if constexpr (N == 32) {
        MULTIPLY("m64n32k16", NAMES_16, SUMS_16(0));
    } else if constexpr (N == 64) {
        MULTIPLY("m64n64k16", NAMES_32, SUMS_16(0), SUMS_16(16));
    } else {
        MULTIPLY("m64n128k16", NAMES_64, SUMS_16(0), SUMS_16(16), SUMS_16(32), SUMS_16(48));
        if constexpr (N > 128) multiply<N - 128>(sums + 64, a_tile, b_tile + 128 * 128);
    }
}

}  // namespace wgmma
