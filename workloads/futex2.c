// Two threads meet at a lock that is made of the futex calls of Linux 6.7, or of futex_waitv.
#include <stdatomic.h>

#include "truth.h"

enum { WAITV = 449, WAKE = 454, WAIT = 455, PRIVATE_WORD = 128 | 2 };

atomic_uint gate;
static long with_list;

static FRAME void take(void)
{
    uint64_t list[3] = {2, (uintptr_t)&gate, PRIVATE_WORD};

    while (atomic_exchange(&gate, 2)) {
        if (with_list) {
            syscall(WAITV, list, 1L, 0L, NULL, 0L);
        } else {
            syscall(WAIT, &gate, 2L, 1L, (long)PRIVATE_WORD, NULL, 0L);
        }
    }
}

static FRAME void *hold(void *unused)
{
    for (int round = 0; round < 20; round++) {
        take();
        usleep(5000);
        gate = 0;
        syscall(WAKE, &gate, 1L, 1L, (long)PRIVATE_WORD);
        usleep(1000);
    }
    return unused;
}

int main(int argc, char **argv)
{
    with_list = argument(argc, argv, 1, 0);

    pthread_t other = start(hold, NULL);

    hold(NULL);
    pthread_join(other, NULL);
}
