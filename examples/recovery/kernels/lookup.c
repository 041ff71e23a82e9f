#include "find.h"

void lookup(float *out, const long long *queries, const long long *ids, const float *prices, int n,
            int size) {
    for (int i = 0; i < n; i++) out[i] = METHOD(queries[i], ids, prices, size);
}
