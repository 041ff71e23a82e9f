// The running sum of each row, with CUB.
#include <cstdint>
#include <cub/cub.cuh>

// `cols` is a multiple of THREADS * ITEMS.
template <int THREADS, int ITEMS, bool TRANSPOSE, bool RAKING>
__global__ void __launch_bounds__(THREADS) scan(int* y, const int* x, int cols) {
    using Load = cub::BlockLoad<int, THREADS, ITEMS,
                                TRANSPOSE ? cub::BLOCK_LOAD_WARP_TRANSPOSE : cub::BLOCK_LOAD_DIRECT>;
    using Store = cub::BlockStore<int, THREADS, ITEMS,
                                  TRANSPOSE ? cub::BLOCK_STORE_WARP_TRANSPOSE : cub::BLOCK_STORE_DIRECT>;
    using Scan = cub::BlockScan<int, THREADS, RAKING ? cub::BLOCK_SCAN_RAKING : cub::BLOCK_SCAN_WARP_SCANS>;
    __shared__ union {
        typename Load::TempStorage load;
        typename Store::TempStorage store;
        typename Scan::TempStorage scan;
    } shared;

    const size_t row = size_t(blockIdx.x) * cols;
    int before = 0;
    for (int start = 0; start < cols; start += THREADS * ITEMS) {
        int items[ITEMS], total;
        Load(shared.load).Load(x + row + start, items);
        __syncthreads();
        Scan(shared.scan).InclusiveSum(items, items, total);
        __syncthreads();
        for (int& item : items) item += before;
        before += total;
        Store(shared.store).Store(y + row + start, items);
        __syncthreads();
    }
}

// The launcher
extern "C" void launch_scan(int32_t* y, const int32_t* x, int32_t rows, int32_t cols, cudaStream_t stream) {
    scan<128, 4, false, true><<<rows, 128, 0, stream>>>(y, x, cols);
}
