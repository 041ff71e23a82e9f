// A negative `role` writes wildly. A positive one takes `milliseconds`, in which spares can start.
extern "C" __global__ void crash(float* out, int role, int milliseconds) {
    if (role < 0) *(volatile int*)8 = role;
    unsigned long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (role > 0 && now - start < milliseconds * 1000000ull);
    out[0] = 1;
}
