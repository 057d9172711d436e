// drowsy SECONDS: many threads doze three times for 4 ms and nap for 12 ms, over and over.
#include <stdatomic.h>

#include "truth.h"

enum { THREADS = 100 };

static atomic_int is_over;
static atomic_long naps;

FRAME void nap(void)
{
    usleep(12000);
    naps++;
}

FRAME void *drowse(void *unused)
{
    while (!is_over) {
        for (int i = 0; i < 3; i++) {
            usleep(4000);
        }
        nap();
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++) {
        threads[i] = start(drowse, NULL);
    }
    sleep(argument(argc, argv, 1, 1));
    is_over = 1;
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    printf("{\"naps\": %ld}\n", naps);
}
