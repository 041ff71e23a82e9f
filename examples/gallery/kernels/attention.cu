// Attention for one new token of each sequence, over its cache of keys and values. In one pass, a block
// takes one head of one sequence. In two, several blocks share its tokens, and `merge` joins their results.
#include <cuda_fp16.h>

namespace attention {

// A head has DIM values. Sixteen lanes take a token, each with eight of them.
constexpr int DIM = 128, LANES = 16, HELD = DIM / LANES, AHEAD = 4;

// A softmax-weighted sum that is not yet divided by its weight. The weights are relative to `peak`.
struct Partial {
    float peak, weight, sums[DIM];
};

struct Params {
    __half* out;           // [batch][heads][DIM]
    const __half* query;   // [batch][heads][DIM]
    const __half* keys;    // [batch][heads][tokens][DIM]
    const __half* values;  // [batch][heads][tokens][DIM]
    Partial* partials;     // [batch][heads][splits]
    int tokens;
    int splits;
    float scale;
};

struct alignas(16) Pack {
    __half at[HELD];
};

// Joins `count` partial results. Each of DIM threads returns one value of the whole.
__device__ float join(const Partial* partials, int count, float& peak, float& weight) {
    peak = partials[0].peak, weight = 0;
    for (int i = 1; i < count; i++) peak = fmaxf(peak, partials[i].peak);
    float sum = 0;
    for (int i = 0; i < count; i++) {
        const float factor = __expf(partials[i].peak - peak);
        weight += factor * partials[i].weight;
        sum += factor * partials[i].sums[threadIdx.x];
    }
    return sum;
}

template <int THREADS>
__global__ void __launch_bounds__(THREADS) attend(const Params p) {
    constexpr int TEAMS = THREADS / LANES;
    const int team = threadIdx.x / LANES, lane = threadIdx.x % LANES;
    const int share = (p.tokens + p.splits - 1) / p.splits;
    const int first = blockIdx.y * share, end = min(first + share, p.tokens);
    const size_t head = blockIdx.x;
    const Pack query = reinterpret_cast<const Pack*>(p.query + head * DIM)[lane];
    const Pack* keys = reinterpret_cast<const Pack*>(p.keys + head * p.tokens * DIM) + lane;
    const Pack* values = reinterpret_cast<const Pack*>(p.values + head * p.tokens * DIM) + lane;

    // The peak starts finite, so that a team with no token gives no NaN.
    float peak = -1e30f, weight = 0, sums[HELD] = {};
    for (int start = first; start < end; start += AHEAD * TEAMS) {
        Pack key[AHEAD], value[AHEAD];
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            const int token = min(start + i * TEAMS + team, end - 1);
            key[i] = keys[token * LANES], value[i] = values[token * LANES];
        }
#pragma unroll
        for (int i = 0; i < AHEAD; i++) {
            float score = 0;
#pragma unroll
            for (int j = 0; j < HELD; j++) score += __half2float(query.at[j]) * __half2float(key[i].at[j]);
#pragma unroll
            for (int apart = LANES / 2; apart > 0; apart /= 2) score += __shfl_xor_sync(~0u, score, apart);
            if (start + i * TEAMS + team >= end) continue;
            score *= p.scale;
            const float higher = fmaxf(peak, score), fade = __expf(peak - higher), own = __expf(score - higher);
            peak = higher, weight = weight * fade + own;
#pragma unroll
            for (int j = 0; j < HELD; j++) sums[j] = sums[j] * fade + own * __half2float(value[i].at[j]);
        }
    }

    __shared__ Partial teams[TEAMS];
    if (lane == 0) teams[team].peak = peak, teams[team].weight = weight;
#pragma unroll
    for (int j = 0; j < HELD; j++) teams[team].sums[lane * HELD + j] = sums[j];
    __syncthreads();
    if (threadIdx.x >= DIM) return;
    const float sum = join(teams, TEAMS, peak, weight);
    if (p.splits == 1) {
        p.out[head * DIM + threadIdx.x] = __float2half(sum / weight);
        return;
    }
    Partial& partial = p.partials[head * p.splits + blockIdx.y];
    partial.sums[threadIdx.x] = sum;
    if (threadIdx.x == 0) partial.peak = peak, partial.weight = weight;
}

__global__ void merge(const Params p) {
    float peak, weight;
    const float sum = join(p.partials + size_t(blockIdx.x) * p.splits, p.splits, peak, weight);
    p.out[size_t(blockIdx.x) * DIM + threadIdx.x] = __float2half(sum / weight);
}

}  // namespace attention
