/* For each valid shape, prints its index, the config that runs there and the default.
   picks.rs replaces the words in capitals. */
#include <stdio.h>

#include "tuned.h"

static void print(PREFIX_config config) { PRINT }

int main(void) {
    const tuned_device device = DEVICE;
    const PREFIX_shape shapes[] = {SHAPES};
    for (size_t at = 0; at < sizeof shapes / sizeof *shapes; at++) {
        const PREFIX_config fallback = PREFIX_default(device, shapes[at]);
        if (!PREFIX_allows(device, shapes[at], fallback)) continue;
        printf("%zu", at);
        print(PREFIX_select(device, shapes[at]));
        print(fallback);
        puts("");
    }
}
