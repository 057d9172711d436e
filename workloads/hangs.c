// hangs HOW: threads that wait for ever, or only seem to. It prints a line once they do.
#include <signal.h>
#include <string.h>
#include <sys/time.h>

#include "truth.h"

pthread_mutex_t first_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t second_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t third_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_rwlock_t table_lock = PTHREAD_RWLOCK_INITIALIZER;

static const char *how;
static pthread_mutex_t *ring[] = {&first_lock, &second_lock, &third_lock};
static long members = 2;
static pthread_barrier_t all;

static int is(const char *name)
{
    return strcmp(how, name) == 0;
}

FRAME void *cross(void *place)
{
    long own = (long)place;
    struct timespec later = {time(NULL) + 1000, 0};

    is("rwlock") && own ? pthread_rwlock_wrlock(&table_lock) : pthread_mutex_lock(ring[own]);
    pthread_barrier_wait(&all);
    if (is("rwlock") && !own) {
        pthread_rwlock_rdlock(&table_lock);
    } else if (is("timed") && !own) {
        pthread_mutex_timedlock(&second_lock, &later);
    } else {
        pthread_mutex_lock(ring[(own + 1) % members]);
    }
    return NULL;
}

FRAME void *take(void *unused)
{
    pthread_mutex_lock(&first_lock);
    return unused;
}

FRAME void *hold(void *unused)
{
    take(NULL);
    if (is("relock")) {
        take(NULL);
    } else if (is("join")) {
        pthread_join(start(take, NULL), NULL);
    } else if (is("slow")) {
        sleep(1000);
    }
    return unused;
}

FRAME void on_tick(int signal)
{
    void *volatile block = malloc(5000 + signal);
    free(block);
}

// Sooner or later a tick comes while it is inside the allocator.
FRAME void *allocate(void *unused)
{
    sigset_t ticks;

    sigemptyset(&ticks);
    sigaddset(&ticks, SIGALRM);
    signal(SIGALRM, on_tick);
    pthread_sigmask(SIG_UNBLOCK, &ticks, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL);
    for (int size = 3000;; size = 3000 + size % 9999) {
        void *volatile block = malloc(size);
        free(block);
    }
    return unused;
}

FRAME void *add_table(void *unused)
{
    pthread_rwlock_wrlock(&table_lock);
    return unused;
}

// The second time it queues behind a writer, who waits for the first.
FRAME void *read_twice(void *unused)
{
#ifdef __GLIBC__
    table_lock = (pthread_rwlock_t)PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP;
#endif
    pthread_rwlock_rdlock(&table_lock);
    start(add_table, NULL);
    usleep(50000);
    pthread_rwlock_rdlock(&table_lock);
    return unused;
}

static void hang_without_owner(void)
{
    sigset_t ticks;

    sigemptyset(&ticks);
    sigaddset(&ticks, SIGALRM);
    pthread_sigmask(SIG_BLOCK, &ticks, NULL);
    pthread_t thread = start(is("handler") ? allocate : read_twice, NULL);
    usleep(300000);
    dprintf(1, "hung\n");
    // With a thread that is still awake now and then, nothing proves who has a read lock.
    while (!is("twice")) {
        sleep(1);
    }
    pthread_join(thread, NULL);
}

int main(int argc, char **argv)
{
    how = argc > 1 ? argv[1] : "two";
    if (is("handler") || is("twice") || is("twice-beside")) {
        hang_without_owner();
    } else if (is("relock") || is("join") || is("slow") || is("dead")) {
        start(hold, NULL);
    } else {
        members = is("three") ? 3 : 2;
        pthread_barrier_init(&all, NULL, members);
        for (long i = 0; i < members; i++) {
            start(cross, (void *)i);
        }
    }
    usleep(100000);
    // A bystander, who is in no cycle.
    start(take, NULL);
    usleep(100000);
    dprintf(1, "hung\n");
    pause();
}
