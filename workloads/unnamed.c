// unnamed HOW faulty|healthy: locks that no name gives away, and signals that look like them.
// `request` passes the lock every few milliseconds, and `culprit` sleeps under it or outside it.
#include <semaphore.h>
#include <string.h>

#include "truth.h"

enum { ROUNDS = 3, HOLD_US = 200000, PAUSE_US = 150000 };

struct waiter {
    sem_t turn;
    struct waiter *next;
};

static const char *how;
static int healthy, held;
static pthread_mutex_t guard = PTHREAD_MUTEX_INITIALIZER;
static struct waiter *first, *last;
static sem_t plain;

static int is(const char *name)
{
    return strcmp(how, name) == 0;
}

// First come, first served: each waiter has a semaphore of its own.
FRAME void queue_up(void)
{
    struct waiter me = {.next = NULL};

    sem_init(&me.turn, 0, 0);
    pthread_mutex_lock(&guard);
    int must_wait = held;
    held = 1;
    if (must_wait) {
        *(first ? &last->next : &first) = &me;
        last = &me;
    }
    pthread_mutex_unlock(&guard);
    // NOLINTNEXTLINE(clang-analyzer-core.StackAddressEscape): `last` counts only with a `first`.
    while (must_wait && sem_wait(&me.turn)) {
    }
}

FRAME void pass_on(void)
{
    pthread_mutex_lock(&guard);
    struct waiter *next = first;
    held = next != NULL;
    first = next ? next->next : NULL;
    pthread_mutex_unlock(&guard);
    if (next) {
        sem_post(&next->turn);
    }
    NO_TAIL_CALL();
}

static inline __attribute__((always_inline)) void pass(long hold_us)
{
    is("queue")   ? queue_up()
    : is("mutex") ? (void)pthread_mutex_lock(&guard)
                  : (void)sem_wait(&plain);
    if (hold_us) {
        usleep(hold_us);
    }
    is("queue")   ? pass_on()
    : is("mutex") ? (void)pthread_mutex_unlock(&guard)
                  : (void)sem_post(&plain);
}

FRAME void *request(void *unused)
{
    for (;; usleep(5000)) {
        pass(0);
    }
    return unused;
}

FRAME void culprit(void)
{
    pass(healthy ? 0 : HOLD_US);
    NO_TAIL_CALL();
}

// It waits for its next job, and each job is many sleeps.
FRAME void *consume(void *unused)
{
    while (sem_wait(&plain) == 0) {
        for (int step = 0; step < 10; step++) {
            usleep(5000);
        }
    }
    return unused;
}

int main(int argc, char **argv)
{
    how = argc > 2 ? argv[1] : "";
    healthy = argc > 2 && strcmp(argv[2], "healthy") == 0;
    sem_init(&plain, 0, !is("jobs"));
    for (int i = 0; i < (is("queue") ? 4 : 1); i++) {
        start(is("jobs") ? consume : request, NULL);
    }
    for (int round = 0; round < (is("mutex") ? 1 : ROUNDS); round++) {
        usleep(PAUSE_US);
        is("jobs") ? (void)sem_post(&plain) : culprit();
    }
    usleep(20000);
}
