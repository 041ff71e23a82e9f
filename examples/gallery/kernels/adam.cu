// One step of AdamW, in place.
struct Step {
    float rate, betas[2], eps, decay;
    // 1 / (1 - betaᵗ)
    float corrections[2];
};

__device__ void update(float& weight, float& mean, float& variance, float gradient, const Step& step) {
    mean += (1 - step.betas[0]) * (gradient - mean);
    variance += (1 - step.betas[1]) * (gradient * gradient - variance);
    const float spread = sqrtf(variance * step.corrections[1]) + step.eps;
    weight -= step.rate * (mean * step.corrections[0] / spread + step.decay * weight);
}

// Nothing is read twice, so STREAM tells the cache not to keep it.
__device__ float4 load(const float* from, size_t pack) {
    const float4* at = reinterpret_cast<const float4*>(from) + pack;
    return STREAM ? __ldcs(at) : *at;
}

__device__ void store(float* to, size_t pack, float4 value) {
    float4* at = reinterpret_cast<float4*>(to) + pack;
    if (STREAM) __stcs(at, value); else *at = value;
}

extern "C" __global__ void adam(float* __restrict__ weights, float* __restrict__ means,
                                float* __restrict__ variances, const float* __restrict__ gradients,
                                Step step, size_t n) {
    const size_t first = size_t(blockIdx.x) * blockDim.x * PACKS + threadIdx.x, packs = n / 4;
    float4 w[PACKS], m[PACKS], v[PACKS], g[PACKS];
#pragma unroll
    for (int i = 0; i < PACKS; i++)
        if (size_t p = first + i * blockDim.x; p < packs)
            w[i] = load(weights, p), m[i] = load(means, p), v[i] = load(variances, p), g[i] = load(gradients, p);
#pragma unroll
    for (int i = 0; i < PACKS; i++)
        if (size_t p = first + i * blockDim.x; p < packs) {
            update(w[i].x, m[i].x, v[i].x, g[i].x, step);
            update(w[i].y, m[i].y, v[i].y, g[i].y, step);
            update(w[i].z, m[i].z, v[i].z, g[i].z, step);
            update(w[i].w, m[i].w, v[i].w, g[i].w, step);
            store(weights, p, w[i]), store(means, p, m[i]), store(variances, p, v[i]);
        }
    if (size_t i = packs * 4 + first; i < n) update(weights[i], means[i], variances[i], gradients[i], step);
}
