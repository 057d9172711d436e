// primitives KIND [MILLISECONDS]: one slow holder and two quick takers of one kind of lock. The
// truth is the takers' waiting, and everyone's acquisitions.
#include <malloc.h>
#include <semaphore.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/syscall.h>

#include "truth.h"

enum { TAKERS = 2, HOLD_US = 20000, ONCES = 1000, FUTEX_WAIT_PRIVATE = 128 };

pthread_mutex_t mutex;
pthread_rwlock_t rwlock = PTHREAD_RWLOCK_INITIALIZER;
pthread_spinlock_t spinlock;
sem_t semaphore;
pthread_once_t onces[ONCES];
pthread_cond_t condition = PTHREAD_COND_INITIALIZER;
pthread_barrier_t barrier;
int storm_word;

static const char *kind;
static atomic_bool done;
static atomic_int round_begun;
static atomic_llong wait_ns, acquisitions, slow_wait_ns;

static int64_t cpu_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static int is(const char *name)
{
    return strcmp(kind, name) == 0;
}

static inline __attribute__((always_inline)) void take(int is_slow)
{
    int64_t before = now_ns();

    if (is("read") || is("write")) {
        is("read") == is_slow ? pthread_rwlock_wrlock(&rwlock) : pthread_rwlock_rdlock(&rwlock);
    } else if (is("spin")) {
        pthread_spin_lock(&spinlock);
    } else if (is("semaphore")) {
        sem_wait(&semaphore);
    } else if (is("stdio")) {
        flockfile(stdout);
    } else if (is("timed")) {
        pthread_mutex_timedlock(&mutex, &(struct timespec){.tv_sec = time(NULL) + 100});
    } else {
        pthread_mutex_lock(&mutex);
    }
    *(is_slow ? &slow_wait_ns : &wait_ns) += now_ns() - before;
    acquisitions++;
}

static inline __attribute__((always_inline)) void give(void)
{
    if (is("read") || is("write")) {
        pthread_rwlock_unlock(&rwlock);
    } else if (is("spin")) {
        pthread_spin_unlock(&spinlock);
    } else if (is("semaphore")) {
        sem_post(&semaphore);
    } else if (is("stdio")) {
        funlockfile(stdout);
    } else {
        pthread_mutex_unlock(&mutex);
    }
}

static void initialise(void)
{
    round_begun++;
    usleep(HOLD_US);
}

static void *nap(void *unused)
{
    usleep(HOLD_US);
    return unused;
}

// glibc holds the arena's lock for as long as it walks the free chunks.
static void walk_heap(void)
{
#ifdef __GLIBC__
    mallinfo2();
#endif
}

FRAME void slow(void)
{
    if (is("once")) {
        pthread_once(&onces[round_begun % ONCES], initialise);
    } else if (is("malloc")) {
        walk_heap();
    } else if (is("condvar")) {
        usleep(HOLD_US);
        pthread_cond_broadcast(&condition);
    } else if (is("join") || is("storm") || is("barrier")) {
        usleep(HOLD_US);
    } else {
        take(1);
        usleep(HOLD_US);
        give();
    }
    NO_TAIL_CALL();
}

FRAME void quick(void)
{
    int64_t before = now_ns();

    if (is("once")) {
        round_begun ? pthread_once(&onces[(round_begun - 1) % ONCES], initialise) : 0;
    } else if (is("malloc")) {
        void *volatile block = malloc(5000);
        free(block);
    } else if (is("condvar")) {
        pthread_mutex_lock(&mutex);
        pthread_cond_wait(&condition, &mutex);
        pthread_mutex_unlock(&mutex);
    } else if (is("barrier")) {
        pthread_barrier_wait(&barrier);
    } else if (is("join")) {
        pthread_join(start(nap, NULL), NULL);
    } else if (is("storm")) {
        // A call that does not sleep costs nothing while its thread is preempted.
        int64_t cpu_before = cpu_ns();
        for (int call = 0; call < 100000; call++) {
            syscall(SYS_futex, &storm_word, FUTEX_WAIT_PRIVATE, 2, NULL);
        }
        before = now_ns() - (cpu_ns() - cpu_before);
    } else {
        take(0);
        give();
        before = now_ns();
    }
    wait_ns += now_ns() - before;
}

static atomic_int takers;

static void *taker(void *unused)
{
    for (; !done; usleep(1000)) {
        quick();
    }
    takers--;
    return unused;
}

static void set_up(void)
{
    pthread_mutexattr_t attributes;

    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_settype(&attributes,
                              is("recursive") ? PTHREAD_MUTEX_RECURSIVE : PTHREAD_MUTEX_NORMAL);
    pthread_mutexattr_setrobust(&attributes,
                                is("robust") ? PTHREAD_MUTEX_ROBUST : PTHREAD_MUTEX_STALLED);
    pthread_mutexattr_setprotocol(&attributes,
                                  is("inheriting") ? PTHREAD_PRIO_INHERIT : PTHREAD_PRIO_NONE);
#ifdef __GLIBC__
    if (is("adaptive")) {
        pthread_mutexattr_settype(&attributes, PTHREAD_MUTEX_ADAPTIVE_NP);
    }
    mallopt(M_ARENA_MAX, 1);
#endif
    pthread_mutex_init(&mutex, &attributes);
    pthread_spin_init(&spinlock, PTHREAD_PROCESS_PRIVATE);
    sem_init(&semaphore, 0, 1);
    pthread_barrier_init(&barrier, NULL, TAKERS + 1);

    static void *volatile blocks[600000];
    for (int i = 0; is("malloc") && i < 600000; i++) {
        blocks[i] = malloc(200);
    }
    for (int i = 0; is("malloc") && i < 600000; i += 2) {
        free(blocks[i]);
    }
    // Each call sorts 10,000 of those, which would keep a quick taker in the lock for long.
    for (int i = 0; is("malloc") && i < 40; i++) {
        blocks[0] = malloc(5000);
        free(blocks[0]); // NOLINT(clang-analyzer-unix.Malloc): the other half is kept
    }
}

int main(int argc, char **argv)
{
    int64_t end = now_ns() + argument(argc, argv, 2, 300) * 1000000;

    kind = argv[1];
    set_up();
    // A spinner needs a CPU to itself.
    takers = is("spin") || is("storm") ? 1 : TAKERS;
    for (int i = takers; i > 0; i--) {
        start(taker, NULL);
    }
    for (; takers; usleep(2000)) {
        slow();
        done = now_ns() > end;
        if (is("barrier")) {
            int64_t before = now_ns();

            pthread_barrier_wait(&barrier);
            wait_ns += now_ns() - before;
            if (done) {
                break;
            }
        }
    }
    usleep(2000);
    printf("{\"wait_ns\": %lld, \"slow_wait_ns\": %lld, \"acquisitions\": %lld}\n", wait_ns,
           slow_wait_ns, acquisitions);
}
