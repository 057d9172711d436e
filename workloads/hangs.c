// hangs HOW: threads that wait for ever, or only seem to. It prints a line once they do.
#include <string.h>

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

int main(int argc, char **argv)
{
    how = argc > 1 ? argv[1] : "two";
    if (is("relock") || is("join") || is("slow") || is("dead")) {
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
