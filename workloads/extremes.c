// extremes forks|threads|locks|depth N: does one thing N times, and prints the kernel's switch
// count.
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

#include "truth.h"

#define STORMS 8

static long times;
static pthread_barrier_t all_started;

static void forks(void)
{
    for (int storm = 0; storm < STORMS; storm++) {
        if (fork() == 0) {
            for (long i = 0; i < times / STORMS; i++) {
                if (fork() == 0) {
                    _exit(0);
                }
                wait(NULL);
            }
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
}

FRAME static void *meet(void *unused)
{
    pthread_barrier_wait(&all_started);
    return unused;
}

static void threads(void)
{
    pthread_t *all = calloc(times, sizeof *all);
    pthread_attr_t small;

    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 65536);
    pthread_barrier_init(&all_started, NULL, times);
    for (long i = 0; i < times; i++) {
        if (pthread_create(&all[i], &small, meet, NULL)) {
            exit(1);
        }
    }
    for (long i = 0; i < times; i++) {
        pthread_join(all[i], NULL);
    }
    free(all);
}

FRAME static void *take_each(void *first)
{
    for (pthread_mutex_t *lock = first, *end = lock + times; lock < end; lock++) {
        pthread_mutex_lock(lock);
        pthread_mutex_unlock(lock);
    }
    return NULL;
}

// It holds them all, and lets each go once the other thread, on the same CPU, waits for it.
static void locks(void)
{
    pthread_mutex_t *all = calloc(times, sizeof(pthread_mutex_t));

    pin_to_this_cpu();
    for (long i = 0; i < times; i++) {
        pthread_mutex_lock(&all[i]);
    }
    pthread_t taker = start(take_each, all);
    for (long i = 0; i < times; i++) {
        while (__atomic_load_n(&all[i].__data.__lock, __ATOMIC_RELAXED) != 2) {
            sched_yield();
        }
        pthread_mutex_unlock(&all[i]);
    }
    pthread_join(taker, NULL);
    free(all);
}

FRAME static void descend(long depth)
{
    depth > 0 ? descend(depth - 1) : (void)usleep(100);
    NO_TAIL_CALL();
}

static void depth(void)
{
    for (int i = 0; i < 200; i++) {
        descend(times);
    }
}

int main(int argc, char **argv)
{
    const char *what = argc > 1 ? argv[1] : "";
    struct rusage own, children;

    times = argument(argc, argv, 2, 1000);
    !strcmp(what, "forks")     ? forks()
    : !strcmp(what, "threads") ? threads()
    : !strcmp(what, "locks")   ? locks()
                               : depth();
    getrusage(RUSAGE_SELF, &own);
    getrusage(RUSAGE_CHILDREN, &children);
    printf("{\"switches\": %ld}\n",
           own.ru_nvcsw + own.ru_nivcsw + children.ru_nvcsw + children.ru_nivcsw);
}
