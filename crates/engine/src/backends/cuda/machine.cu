// What only a GPU needs around a candidate. It follows support.h.

HELPER u64 nanoseconds() {
    u64 now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    return now;
}

// Holds the stream until the host has queued all that follows, so that no launch latency is timed.
// It gives up after `timeout` nanoseconds, in case the host has died or is waiting for it.
ROUTINE tuner_gate(const volatile u32* open, u64 timeout) {
    for (u64 start = nanoseconds(); !*open && nanoseconds() - start < timeout;) {}
}

// Loads with the highest priority in the L2 cache, on a GPU that has priorities.
HELPER uint4 load_evict_last(const uint4* from) {
#if __CUDA_ARCH__ >= 800
    u64 policy;
    uint4 value;
    asm("createpolicy.fractional.L2::evict_last.b64 %0, 1.0;" : "=l"(policy));
    asm("ld.global.L2::cache_hint.v4.u32 {%0, %1, %2, %3}, [%4], %5;"
        : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
        : "l"(from), "l"(policy));
    return value;
#else
    return *from;
#endif
}

// Evicts the L2 cache by reading, which leaves no dirty line for the candidate to write back.
// Ordinary loads would leave the lines that a candidate has marked `evict_last`.
ROUTINE tuner_evict(uint4* data, u64 count) {
    u32 seen = 0;
#pragma unroll 4
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count; i += (u64)gridDim.x * blockDim.x) {
        uint4 value = load_evict_last(data + i);
        seen |= value.x | value.y | value.z | value.w;
    }
    if (seen == 0x600d600d) data->x = 0;
}

// Gives the lines that `tuner_evict` loaded the normal priority, so that a candidate can use the
// whole cache. A line holds eight vectors.
ROUTINE tuner_demote(uint4* data, u64 count) {
#if __CUDA_ARCH__ >= 800
    for (u64 i = blockIdx.x * (u64)blockDim.x + threadIdx.x; i < count / 8; i += (u64)gridDim.x * blockDim.x)
        asm volatile("applypriority.global.L2::evict_normal [%0], 128;" ::"l"(data + 8 * i));
#endif
}

// Leaves NaN in all shared memory, so that a candidate that reads what it never wrote fails.
ROUTINE tuner_dirty_shared(u32 words) {
    extern __shared__ u32 memory[];
    for (u32 i = threadIdx.x; i < words; i += blockDim.x) ((volatile u32*)memory)[i] = 0x7ffd7ffd;
    // Stays long enough for the other blocks to be given the other multiprocessors.
    for (u64 start = nanoseconds(); nanoseconds() - start < 10000;) {}
}

// Watches the clock for `duration` nanoseconds, from one tick to another. Writes the nanoseconds
// that passed, the cycles, and the nanoseconds in gaps when another process had the GPU.
ROUTINE tuner_pulse(u64* reading, u64 duration) {
    u64 start = nanoseconds(), lost = 0;
    for (const u64 before = start; start == before;) start = nanoseconds();
    const i64 first_cycle = clock64();
    u64 now = start;
    while (now - start < duration) {
        const u64 before = now;
        now = nanoseconds();
        if (now - before > 100000) lost += now - before;
    }
    reading[1] = clock64() - first_cycle;
    reading[0] = now - start;
    reading[2] = lost;
}
