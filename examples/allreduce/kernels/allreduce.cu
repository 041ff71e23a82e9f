// A one-shot all-reduce: each rank reads every rank's input, and sums for itself.

__device__ unsigned long long nanoseconds() {
    unsigned long long now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Waits for the block with this index on every rank. For each block and peer, a rank counts the
// barriers that the peer has reached. The counters only grow, so no launch needs them reset.
__device__ void barrier(unsigned* const* flags, int rank, int world) {
    volatile unsigned* own = flags[rank] + blockIdx.x * world;
    unsigned round = own[rank] + 1;
    __syncthreads();
    if (threadIdx.x < world) {
        __threadfence_system();
        ((volatile unsigned*)flags[threadIdx.x])[blockIdx.x * world + rank] = round;
        // If another rank has died, this one must not spin on the GPU for ever.
        for (unsigned long long start = nanoseconds(); (int)(own[threadIdx.x] - round) < 0;) {
            if (nanoseconds() - start > 3000000000ull) __trap();
        }
        __threadfence_system();
    }
    __syncthreads();
}

extern "C" __global__ void __launch_bounds__(BLOCK)
allreduce(float4* sum, const float4* const* inputs, unsigned* const* flags, int n, int rank, int world) {
    // All inputs are ready.
    barrier(flags, rank, world);
    for (int i = blockIdx.x * BLOCK + threadIdx.x; i < n / 4; i += gridDim.x * BLOCK) {
        // In the order of the ranks, so that all get the same bits.
        float4 total = inputs[0][i];
        for (int peer = 1; peer < world; peer++) {
            float4 part = inputs[peer][i];
            total = make_float4(total.x + part.x, total.y + part.y, total.z + part.z, total.w + part.w);
        }
        sum[i] = total;
    }
    // No rank reads this one's input any more.
    barrier(flags, rank, world);
}
