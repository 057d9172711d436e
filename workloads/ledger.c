// ledger [MILLISECONDS]: one slow holder, several quick takers, a lukewarm second lock and a
// pool of idle workers.
#include <stdatomic.h>

#include "truth.h"

enum { TAKERS = 6, AUDITORS = 2, IDLERS = 100 };

pthread_mutex_t ledger_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t audit_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t queue_ready = PTHREAD_COND_INITIALIZER;

static atomic_bool done;
static atomic_llong ledger_wait_ns;
static long entries;

static inline __attribute__((always_inline)) void lock_ledger(void)
{
    int64_t before = now_ns();

    pthread_mutex_lock(&ledger_lock);
    ledger_wait_ns += now_ns() - before;
}

// Its last statement is the unlock, so it is no longer on the stack when that wakes a waiter.
FRAME void rebuild_index(void)
{
    lock_ledger();
    usleep(20000);
    pthread_mutex_unlock(&ledger_lock);
}

FRAME void post_entry(void)
{
    lock_ledger();
    entries++;
    pthread_mutex_unlock(&ledger_lock);
}

FRAME void write_audit(void)
{
    pthread_mutex_lock(&audit_lock);
    usleep(300);
    pthread_mutex_unlock(&audit_lock);
}

static void *indexer(void *unused)
{
    for (; !done; usleep(3000)) {
        rebuild_index();
    }
    return unused;
}

static void *clerk(void *unused)
{
    for (; !done; usleep(500)) {
        post_entry();
    }
    return unused;
}

static void *auditor(void *unused)
{
    for (; !done; usleep(200)) {
        write_audit();
    }
    return unused;
}

static void *worker(void *unused)
{
    pthread_mutex_lock(&queue_lock);
    for (;;) {
        pthread_cond_wait(&queue_ready, &queue_lock);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t busy[1 + TAKERS + AUDITORS];

    for (int i = 0; i < IDLERS; i++) {
        start(worker, NULL);
    }
    busy[0] = start(indexer, NULL);
    for (int i = 1; i <= TAKERS + AUDITORS; i++) {
        busy[i] = start(i <= TAKERS ? clerk : auditor, NULL);
    }
    usleep(argument(argc, argv, 1, 2000) * 1000);
    done = 1;
    for (int i = 0; i <= TAKERS + AUDITORS; i++) {
        pthread_join(busy[i], NULL);
    }
    printf("{\"ledger_wait_ns\": %lld, \"entries\": %ld}\n", ledger_wait_ns, entries);
}
