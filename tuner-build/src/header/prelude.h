/* Written by tuner-build from tuner.toml. Each build writes it anew. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A GPU, as cudaDeviceProp describes it. For a CPU it is {NULL, 0, 1, 0}. */
typedef struct {
    const char *name;
    int64_t sm;         /* 10 * major + minor */
    int64_t sm_count;   /* multiProcessorCount */
    int64_t max_shared; /* sharedMemPerBlockOptin */
} tuned_device;

/* The arithmetic of tuner.toml. What has no value clears *ok. */
static inline int64_t tuned__fail(bool *ok) { return *ok = false; }
static inline int64_t tuned__add(bool *ok, int64_t a, int64_t b) { return __builtin_add_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__sub(bool *ok, int64_t a, int64_t b) { return __builtin_sub_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__mul(bool *ok, int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__div(bool *ok, int64_t a, int64_t b) { return b == 0 ? tuned__fail(ok) : b == -1 ? tuned__sub(ok, 0, a) : a / b; }
static inline int64_t tuned__rem(bool *ok, int64_t a, int64_t b) { return b == 0 ? tuned__fail(ok) : b == -1 ? 0 : a % b; }
static inline int64_t tuned__shr(bool *ok, int64_t a, int64_t b) { return b < 0 || b > 63 ? tuned__fail(ok) : a >> b; }
static inline int64_t tuned__shl(bool *ok, int64_t a, int64_t b) {
    const int64_t shifted = (int64_t)((uint64_t)a << (b & 63));
    return tuned__shr(ok, shifted, b) == a ? shifted : tuned__fail(ok);
}
static inline int64_t tuned__min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tuned__max(int64_t a, int64_t b) { return a > b ? a : b; }
static inline int64_t tuned__ceil_div(bool *ok, int64_t a, int64_t b) {
    return tuned__div(ok, a, b) + (tuned__rem(ok, a, b) != 0 && (a < 0) == (b < 0));
}
static inline int64_t tuned__next_pow2(bool *ok, int64_t a) {
    int64_t power = 1;
    while (power > 0 && power < a) power = tuned__mul(ok, power, 2);
    return power;
}

/* The index of a string among a parameter's values. */
static inline int64_t tuned__index(const char *text, const char *const *values) {
    int64_t index = 0;
    while (values[index] && strcmp(values[index], text) != 0) index++;
    return index;
}

/* How many times larger one size is than the other. */
static inline double tuned__ratio(int64_t a, int64_t b) {
    return (double)tuned__max(tuned__max(a, b), 1) / (double)tuned__max(tuned__min(a, b), 1);
}

/* 0 for the model that was measured, 1 for another of its compute capability, and 2 for the rest. */
static inline int tuned__kinship(tuned_device a, tuned_device b) {
    if (a.sm != b.sm) return 2;
    return !a.name || (strcmp(a.name, b.name) == 0 && a.sm_count == b.sm_count) ? 0 : 1;
}
