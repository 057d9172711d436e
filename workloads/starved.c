// One wait that is many sleeps: the holder takes the lock back before its waiter gets to run.
#include <sched.h>

#include "truth.h"

pthread_mutex_t greedy_lock = PTHREAD_MUTEX_INITIALIZER;

static void *starve(void *unused)
{
    // Such a thread never preempts the one that wakes it.
    sched_setscheduler(0, SCHED_IDLE, &(struct sched_param){0});
    int64_t before = now_ns();
    pthread_mutex_lock(&greedy_lock);
    int64_t waited = now_ns() - before;
    pthread_mutex_unlock(&greedy_lock);
    printf("{\"wait_ns\": %ld}\n", waited);
    return unused;
}

int main(void)
{

    pin_to_this_cpu();
    pthread_mutex_lock(&greedy_lock);
    pthread_t waiter = start(starve, NULL);
    for (int round = 0; round < 100; round++) {
        usleep(3000);
        pthread_mutex_unlock(&greedy_lock);
        pthread_mutex_lock(&greedy_lock);
    }
    pthread_mutex_unlock(&greedy_lock);
    pthread_join(waiter, NULL);
}
