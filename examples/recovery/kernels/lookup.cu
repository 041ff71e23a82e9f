#include "find.h"

extern "C" __global__ void lookup(float* out, const long long* queries, const long long* ids,
                                  const float* prices, int n, int size) {
    const int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) out[i] = METHOD(queries[i], ids, prices, size);
}
