// Path 1 is the best at small shapes, path 2 at large ones, and the default between them.
#include <time.h>

static double now_us(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1e6 + now.tv_nsec / 1e3;
}

void fill(int *out, int m, int n) {
    const double durations_us[] = {16 + (m + n) / 400.0, 6 + (m + n) / 150.0, 24 + n / 2000.0};
    // A winner is also run at huge shapes, to learn whether it may serve others.
    const double end = now_us() + (durations_us[PATH] < 100 ? durations_us[PATH] : 100);
    *out = m + n;
    while (now_us() < end) {}
}
