// The product of gemm.cu, by cuBLAS. A project would include <cublas_v2.h> and have
// `flags = ["-lcublas"]`. This file loads the library itself, so that the gallery builds without it.
#include <cuda_fp16.h>
#include <dlfcn.h>
#include <library_types.h>

#include <string>

namespace {

struct Cublas {
    void* library = dlopen(("libcublas.so." + std::to_string(CUDART_VERSION / 1000)).c_str(), RTLD_NOW);
    void* handle = nullptr;
    int (*set_stream)(void*, cudaStream_t);
    int (*gemm)(void*, int, int, int, int, int, const float*, const void*, cudaDataType, int, const void*,
                cudaDataType, int, const float*, void*, cudaDataType, int, int, int);

    Cublas() {
        if (!library) return;
        set_stream = reinterpret_cast<decltype(set_stream)>(dlsym(library, "cublasSetStream_v2"));
        gemm = reinterpret_cast<decltype(gemm)>(dlsym(library, "cublasGemmEx"));
        reinterpret_cast<int (*)(void**)>(dlsym(library, "cublasCreate_v2"))(&handle);
    }
};

constexpr int AS_IT_IS = 0, TRANSPOSED = 1, COMPUTE_32F = 68, ANY_ALGORITHM = -1, NOT_INITIALIZED = 1;

}  // namespace

// cuBLAS is column-major, so it computes Cᵀ = B·Aᵀ. It returns a cublasStatus_t.
extern "C" int gemm_cublas(__half* c, const __half* a, const __half* b, int m, int n, int k, cudaStream_t stream) {
    static const Cublas cublas;
    if (!cublas.handle) return NOT_INITIALIZED;
    if (const int status = cublas.set_stream(cublas.handle, stream)) return status;
    const float one = 1, zero = 0;
    return cublas.gemm(cublas.handle, TRANSPOSED, AS_IT_IS, n, m, k, &one, b, CUDA_R_16F, k, a, CUDA_R_16F, k,
                       &zero, c, CUDA_R_16F, n, COMPUTE_32F, ANY_ALGORITHM);
}
