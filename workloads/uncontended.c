// What a lock and unlock cost when nobody contends, beside two readings of the clock.
#include "truth.h"

enum { ROUNDS = 200, PAIRS = 20000 };

pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static void *nothing(void *unused)
{
    return unused;
}

int main(void)
{
    int64_t lock_ns = INT64_MAX, clock_ns = INT64_MAX;

    // glibc skips the atomic instructions until a process has had a second thread.
    pthread_join(start(nothing, NULL), NULL);
    for (int round = 0; round < ROUNDS; round++) {
        int64_t begin = now_ns();

        for (int i = 0; i < PAIRS; i++) {
            pthread_mutex_lock(&mutex);
            pthread_mutex_unlock(&mutex);
        }
        int64_t middle = now_ns();
        for (int i = 0; i < 2 * PAIRS; i++) {
            now_ns();
        }
        int64_t end = now_ns();
        lock_ns = middle - begin < lock_ns ? middle - begin : lock_ns;
        clock_ns = end - middle < clock_ns ? end - middle : clock_ns;
    }
    printf("{\"lock_ns\": %.2f, \"clock_ns\": %.2f}\n", (double)lock_ns / PAIRS,
           (double)clock_ns / PAIRS);
}
