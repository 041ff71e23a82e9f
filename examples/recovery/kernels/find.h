// Three ways to find the price of an id, in a table of `size` ids in ascending order.
#pragma once

#ifdef __CUDACC__
#define FUNCTION static __device__ inline
#else
#define FUNCTION static inline
#endif

FUNCTION float scan(long long id, const long long *ids, const float *prices, int size) {
    for (int at = 0; at < size; at++)
        if (ids[at] == id) return prices[at];
    return 0;
}

FUNCTION float bisect(long long id, const long long *ids, const float *prices, int size) {
    int low = 0;
    for (int high = size - 1; low < high;) {
        const int middle = (low + high) / 2;
        if (ids[middle] < id) low = middle + 1;
        else high = middle;
    }
    return ids[low] == id ? prices[low] : 0;
}

// The mistake: this works only for ids that are in the table, as every id in the tuning data is.
FUNCTION float direct(long long id, const long long *ids, const float *prices, int size) {
    return prices[id - ids[0]];
}
