// mmap_storm [MILLISECONDS]: threads that map, touch and unmap memory, and so contend in the
// kernel for their process's mmap_lock.
#include <stdatomic.h>
#include <sys/mman.h>

#include "truth.h"

enum { THREADS = 6, BYTES = 1 << 20 };

static int64_t end;
static atomic_long calls;

FRAME void *churn(void *unused)
{
    for (; now_ns() < end; calls += 2) {
        munmap(mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE,
                    -1, 0),
               BYTES);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t threads[THREADS];

    end = now_ns() + argument(argc, argv, 1, 500) * 1000000;
    for (int i = 0; i < THREADS; i++) {
        threads[i] = start(churn, NULL);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    printf("{\"calls\": %ld}\n", calls);
}
