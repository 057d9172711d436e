// team uneven|critical: an OpenMP team of two, which has one long task or takes turns at a lock.
#include <string.h>

#include "truth.h"

FRAME void long_task(void)
{
    for (volatile int i = 0; i < 1000000; i++) {
    }
}

FRAME void in_turn(void)
{
#pragma omp critical
    usleep(5000);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    const char *how = argc > 1 ? argv[1] : "";

    for (int64_t end = now_ns() + 700000000; now_ns() < end;) {
#pragma omp parallel for num_threads(2)
        for (int task = 0; task < 2; task++) {
            if (strcmp(how, "critical") == 0) {
                in_turn();
            } else if (task == 0) {
                long_task();
            }
        }
    }
}
