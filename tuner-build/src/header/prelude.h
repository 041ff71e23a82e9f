/* Written by tuner-build from tuner.toml. Each build writes it anew. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* A GPU, as cudaDeviceProp describes it. The CPU that this runs on is {NULL, 0, 1, 0}. */
typedef struct {
    const char *name;
    int64_t sm;         /* 10 * major + minor */
    int64_t sm_count;   /* multiProcessorCount */
    int64_t max_shared; /* sharedMemPerBlockOptin */
} tuned_device;

/* The arithmetic of tuner.toml. An overflow, a division by zero or a bad shift clears *ok. */
static inline int64_t tuned__fail(bool *ok) { return *ok = false; }
static inline int64_t tuned__add(bool *ok, int64_t a, int64_t b) { return __builtin_add_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__sub(bool *ok, int64_t a, int64_t b) { return __builtin_sub_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__mul(bool *ok, int64_t a, int64_t b) { return __builtin_mul_overflow(a, b, &a) ? tuned__fail(ok) : a; }
static inline int64_t tuned__div(bool *ok, int64_t a, int64_t b) { return b == 0 || (b == -1 && a == INT64_MIN) ? tuned__fail(ok) : a / b; }
static inline int64_t tuned__rem(bool *ok, int64_t a, int64_t b) { return b == 0 || (b == -1 && a == INT64_MIN) ? tuned__fail(ok) : a % b; }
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

static inline bool tuned__within(int64_t value, int64_t least, int64_t most) { return least <= value && value <= most; }

/* A device's name and, for a CPU, its architecture and its instruction sets, separated by spaces. */
typedef struct { const char *name, *family, *features; } tuned__model;

static inline tuned__model tuned__gpu_model(const char *name) {
    const tuned__model model = {name ? name : "", "", ""};
    return model;
}

/* A winner, the devices that can run it, and what its binary uses on them. */
typedef struct {
    int winner; /* Its index among the kernel's winners. */
    int rule;   /* The number of its device's rule, or 0 if the kernel has none. */
    int bounds; /* Where its bounds start among the kernel's. */
    tuned__model model;
    int64_t least_sm, most_sm;
    int64_t registers, static_shared, max_threads; /* 0 where it is not known. */
    int64_t dynamic_shared;                        /* In place of the launch's own, unless it is -1. */
} tuned__candidate;

/* Whether two devices are the same model. */
static inline bool tuned__is_same(tuned_device a, tuned__model a_model, tuned_device b, tuned__model b_model) {
    return a.sm == b.sm && a.sm_count == b.sm_count && a.max_shared == b.max_shared &&
           strcmp(a_model.name, b_model.name) == 0 && strcmp(a_model.features, b_model.features) == 0;
}

/* Whether each of the words in `needed` is among those in `words`. */
static inline bool tuned__has_all(const char *words, const char *needed) {
    if (strcmp(words, needed) == 0) return true;
    for (size_t length; *needed; needed += length + (needed[length] == ' ')) {
        length = strcspn(needed, " ");
        const char *word = words;
        while (strncmp(word, needed, length) != 0 || (word[length] && word[length] != ' ')) {
            word = strchr(word, ' ');
            if (!word) return false;
            word++;
        }
    }
    return true;
}

/* Whether the device can run the candidate's binary. */
static inline bool tuned__runs(tuned_device device, tuned__model model, const tuned__candidate *candidate) {
    return tuned__within(device.sm, candidate->least_sm, candidate->most_sm) &&
           strcmp(model.family, candidate->model.family) == 0 && tuned__has_all(model.features, candidate->model.features);
}

/* The size of a launch. For a host kernel each axis is 1. */
typedef struct { int64_t grid[3], block[3], cluster[3], shared; } tuned__launch;

/* Whether a launch has threads, and is within the limits of the device and of the binary. */
static inline bool tuned__can_launch(tuned_device device, const tuned__candidate *candidate, const tuned__launch *launch) {
    int64_t threads = 1, cluster = 1;
    for (int axis = 0; axis < 3; axis++) {
        if (!tuned__within(launch->grid[axis], 1, axis == 0 ? INT32_MAX : 65535) ||
            !tuned__within(launch->block[axis], 1, axis == 2 ? 64 : 1024) ||
            !tuned__within(launch->cluster[axis], 1, 8) || launch->grid[axis] % launch->cluster[axis] != 0)
            return false;
        threads *= launch->block[axis], cluster *= launch->cluster[axis];
    }
    /* Registers go to warps in units of 256, and each of four partitions holds whole warps. */
    const int64_t registers = (candidate->registers + 7) / 8 * 256 * ((threads + 127) / 128 * 4);
    const int64_t shared = candidate->dynamic_shared < 0 ? launch->shared : candidate->dynamic_shared;
    return threads <= 1024 && (candidate->max_threads == 0 || threads <= candidate->max_threads) &&
           cluster <= (device.sm >= 90 ? 8 : 1) && registers <= 65536 && tuned__within(launch->shared, 0, UINT32_MAX) &&
           tuned__within(shared, 0, device.max_shared - candidate->static_shared);
}

/* A limit on the shapes that a winner is reused for. Field 0 is the blocks that the winner launches,
   and the shape's fields follow. A field of -1 ends a winner's bounds. */
typedef struct { int field; int64_t least, most; } tuned__bound;

static inline bool tuned__all_hold(const tuned__bound *bound, const int64_t *fields) {
    while (bound->field >= 0 && tuned__within(fields[bound->field], bound->least, bound->most)) bound++;
    return bound->field < 0;
}

/* A valid winner for another shape. */
typedef struct { const tuned__candidate *candidate; double distance; bool is_within_bounds; } tuned__near;

/* Keeps the two nearest. Of two that are equally near, the earlier comes first. */
static inline void tuned__keep_nearest(tuned__near *nearest, tuned__near found) {
    if (!nearest[0].candidate || found.distance < nearest[0].distance) nearest[1] = nearest[0], nearest[0] = found;
    else if (!nearest[1].candidate || found.distance < nearest[1].distance) nearest[1] = found;
}

/* What a rule picks, other than a winner. */
enum { TUNED__DEFAULT = -1, TUNED__NOTHING = -2 };
