// hectic HOLDS [SECONDS|stuck|deaf]: four threads doze very briefly, and pass a lock in between.
// After a second and a half, another keeps that lock for long, so many times and in three ways.
// Then they go on for some seconds, or it takes the lock and joins them, or it reads from an empty
// pipe.
#include <stdatomic.h>
#include <string.h>
#include <sys/resource.h>

#include "truth.h"

enum { WORKERS = 4 };

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_int is_over, at_lock;

FRAME void doze(void)
{
    usleep(50);
    NO_TAIL_CALL();
}

FRAME void *serve(void *unused)
{
    int64_t dozed_ns = 0;
    long dozes = 0;
    struct rusage usage;

    for (; !is_over; dozes++) {
        at_lock++;
        pthread_mutex_lock(&cache_lock);
        at_lock--;
        pthread_mutex_unlock(&cache_lock);
        dozed_ns -= now_ns();
        doze();
        dozed_ns += now_ns();
    }
    getrusage(RUSAGE_THREAD, &usage);
    printf("{\"tid\": %d, \"voluntary\": %ld, \"dozes\": %ld, \"dozed_ns\": %ld}\n", gettid(),
           usage.ru_nvcsw, dozes, dozed_ns);
    return unused;
}

// Returns a time in the midst of the hold.
FRAME int64_t hold(int naps, int us)
{
    pthread_mutex_lock(&cache_lock);
    while (at_lock < WORKERS) {
        usleep(100);
    }
    for (int nap = 0; nap < naps; nap++) {
        usleep(us);
    }

    int64_t time = now_ns();

    pthread_mutex_unlock(&cache_lock);
    return time;
}

#define HOLDER(name, naps, us)                                                                     \
    FRAME void name(void)                                                                          \
    {                                                                                              \
        printf("{\"holder\": \"%s\", \"time_ns\": %ld}\n", #name, hold(naps, us));                 \
        NO_TAIL_CALL();                                                                            \
    }

HOLDER(flush, 1, 30000)
HOLDER(rebuild, 1, 400000)
HOLDER(trickle, 150, 200)

int main(int argc, char **argv)
{
    void (*holders[])(void) = {flush, trickle, flush, rebuild};
    pthread_t workers[WORKERS];

    for (int i = 0; i < WORKERS; i++) {
        workers[i] = start(serve, NULL);
    }
    usleep(1500000);
    for (long i = 0; i < argument(argc, argv, 1, 8); i++) {
        holders[i % 4]();
        usleep(300000);
    }
    sleep(argument(argc, argv, 2, 0));
    if (argc > 2 && !strcmp(argv[2], "deaf")) {
        int ends[2];

        for (int i = 0; i < 1000; i++) {
            doze();
        }
        return pipe(ends) || read(ends[0], ends, 1);
    }
    if (argc > 2 && !strcmp(argv[2], "stuck")) {
        pthread_mutex_lock(&cache_lock);
    } else {
        is_over = 1;
    }
    for (int i = 0; i < WORKERS; i++) {
        pthread_join(workers[i], NULL);
    }
}
