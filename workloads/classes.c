// Two classes of heap locks and a static array of them, all taken through one wrapper.
#include <stdatomic.h>

#include "truth.h"

enum { ACCOUNTS = 7, ORDERS = 12, SHARDS = 4, THREADS = 3, ROUNDS = 8 };

struct guarded {
    long value;
    pthread_mutex_t guard;
};

struct {
    long hits;
    struct guarded shards[SHARDS];
} page_cache;

static struct guarded *accounts[ACCOUNTS], *orders[ORDERS];
static pthread_barrier_t turn;

FRAME void LOCK(pthread_mutex_t *mutex)
{
    pthread_mutex_lock(mutex);
    NO_TAIL_CALL();
}

FRAME void UNLOCK(pthread_mutex_t *mutex)
{
    pthread_mutex_unlock(mutex);
    NO_TAIL_CALL();
}

#define SECTION(name)                                                                              \
    FRAME void name(struct guarded *it)                                                            \
    {                                                                                              \
        pthread_barrier_wait(&turn);                                                               \
        LOCK(&it->guard);                                                                          \
        usleep(300);                                                                               \
        UNLOCK(&it->guard);                                                                        \
        NO_TAIL_CALL();                                                                            \
    }

SECTION(deposit)
SECTION(ship)
SECTION(look_up)

FRAME struct guarded *new_guarded(void)
{
    struct guarded *it = malloc(sizeof *it);

    pthread_mutex_init(&it->guard, NULL);
    return it;
}

FRAME void open_accounts(void)
{
    for (int i = 0; i < ACCOUNTS; i++) {
        accounts[i] = new_guarded();
    }
}

FRAME void place_orders(void)
{
    for (int i = 0; i < ORDERS; i++) {
        orders[i] = new_guarded();
    }
}

static void *work(void *unused)
{
    for (int step = 0; step < ROUNDS * ORDERS; step++) {
        deposit(accounts[step % ACCOUNTS]);
        ship(orders[step % ORDERS]);
        look_up(&page_cache.shards[step % SHARDS]);
    }
    return unused;
}

int main(void)
{
    pthread_t threads[THREADS];

    open_accounts();
    place_orders();
    pthread_barrier_init(&turn, NULL, THREADS);
    for (int i = 0; i < THREADS; i++) {
        threads[i] = start(work, NULL);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
    printf("{\"acquisitions\": %d}\n", THREADS * ROUNDS * ORDERS);
}
