// The library that `--hold` preloads. It stands in for the pthread locking functions, and counts
// each lock's acquisitions and holds in a table that holdup reads.
#include <dlfcn.h>
#include <pthread.h>

#include "entries.h"

#define EXPORTED __attribute__((visibility("default")))
#define INLINE static inline __attribute__((always_inline))
#define CALLER __builtin_return_address(0)

// glibc's mutex kinds that use the list inside the mutex, or that another process can see.
enum { ROBUST_OR_SHARED = 16 | 128, MAX_READS = 32 };

// clang-format off
#define FUNCTIONS(X) \
    X(mutex_init) X(mutex_lock) X(mutex_trylock) X(mutex_timedlock) X(mutex_clocklock) \
    X(mutex_unlock) X(cond_wait) X(cond_timedwait) X(cond_clockwait) X(rwlock_init) \
    X(rwlock_rdlock) X(rwlock_tryrdlock) X(rwlock_timedrdlock) X(rwlock_clockrdlock) \
    X(rwlock_wrlock) X(rwlock_trywrlock) X(rwlock_timedwrlock) X(rwlock_clockwrlock) \
    X(rwlock_unlock) X(spin_init) X(spin_lock) X(spin_trylock) X(spin_unlock)
// clang-format on

#define DECLARE(name) static __typeof__(pthread_##name) *real_##name;
FUNCTIONS(DECLARE)

// musl lacks it.
#pragma weak dlvsym

static bool is_ready;

// The read locks that this thread holds.
static THREAD_LOCAL struct {
    int count;
    struct {
        const void *lock;
        uint64_t since;
    } held[MAX_READS];
} reads;

// Without a version, some releases of glibc give the condition variables of 2002.
static void *next_function(const char *name)
{
    void *versioned = dlvsym && !strncmp(name, "pthread_cond_", 13) && !strstr(name, "clock")
                          ? dlvsym(RTLD_NEXT, name, "GLIBC_2.3.2")
                          : NULL;

    return versioned ? versioned : dlsym(RTLD_NEXT, name);
}

// False if the lookup itself has led here, through the program's allocator. That is at start-up,
// when there is one thread and nothing to lock.
static bool look_up_functions(void)
{
    if (is_inside) {
        return false;
    }
    is_inside = true;
#define LOOK_UP(name) real_##name = next_function("pthread_" #name);
    FUNCTIONS(LOOK_UP)
    // A function that is missing must not leave its error for the program to find.
    dlerror();
    is_inside = false;
    STORE(is_ready, true);
    return true;
}

#define PREPARE(name)                                                                              \
    if (!LOAD(is_ready) && !look_up_functions()) {                                                 \
        return 0;                                                                                  \
    }                                                                                              \
    if (!real_##name) {                                                                            \
        return ENOSYS;                                                                             \
    }

__attribute__((constructor)) static void start(void)
{
    int saved_errno = errno;

    find_object = dlsym(RTLD_DEFAULT, "_dl_find_object");
    look_up_functions();
    is_inside = true;
    begin_change();
    end_change();
    is_inside = false;
    errno = saved_errno;
}

// C++ makes and frees its locks without a call. glibc's have a word that nothing reads, and that
// every way to initialise them clears.
INLINE uint64_t *mutex_mark(pthread_mutex_t *mutex)
{
    return dlvsym && !(mutex->__data.__kind & ROBUST_OR_SHARED)
               ? (uint64_t *)&mutex->__data.__list.__next
               : NULL;
}

INLINE uint64_t *rwlock_mark(pthread_rwlock_t *rwlock)
{
    return dlvsym && !rwlock->__data.__shared ? (uint64_t *)&rwlock->__data.__pad2 : NULL;
}

INLINE struct entry *entry_of(const volatile void *lock, enum kind kind, uint64_t *mark)
{
    struct entry *entry = find(lock);
    bool is_known =
        entry && entry->kind == kind && entry->first_use[0] && (!mark || LOAD(*mark) == MARK);

    return is_known ? entry : meet(lock, kind, mark, false, CALLER);
}

INLINE bool is_acquired(int result)
{
    return result == 0 || result == EOWNERDEAD;
}

INLINE int begin_hold(struct entry *entry, int result)
{
    if (entry && is_acquired(result)) {
        entry->exclusive.acquisitions++;
        if (result == EOWNERDEAD) {
            entry->depth = 0;
        }
        if (entry->depth++ == 0) {
            entry->held_since = now();
        }
    }
    return result;
}

// Returns how long it was held, or 0.
INLINE uint64_t end_hold(struct entry *entry)
{
    if (!entry || !entry->depth) {
        return 0;
    }
    if (--entry->depth) {
        return 0;
    }
    uint64_t ns = now() - entry->held_since;
    entry->exclusive.hold_ns += ns;
    if (ns > entry->exclusive.max_hold_ns) {
        entry->exclusive.max_hold_ns = ns;
    }
    return ns;
}

INLINE int begin_read(struct entry *entry, int result)
{
    if (entry && result == 0) {
        ADD(entry->shared.acquisitions, 1);
        if (reads.count < MAX_READS) {
            reads.held[reads.count].lock = (void *)entry->address;
            reads.held[reads.count++].since = now();
        }
    }
    return result;
}

// False if this thread has no such read lock.
INLINE bool end_read(struct entry *entry, const void *lock)
{
    for (int index = reads.count - 1; entry && index >= 0; index--) {
        if (reads.held[index].lock == lock) {
            uint64_t ns = now() - reads.held[index].since;
            uint64_t most = LOAD(entry->shared.max_hold_ns);

            reads.held[index] = reads.held[--reads.count];
            ADD(entry->shared.hold_ns, ns);
            while (ns > most &&
                   !__atomic_compare_exchange_n(&entry->shared.max_hold_ns, &most, ns, true,
                                                __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
            }
            return true;
        }
    }
    return false;
}

#define mutex_ENTRY entry_of(lock, MUTEX, mutex_mark(lock))
#define rwlock_ENTRY entry_of(lock, RWLOCK, rwlock_mark(lock))

// A first try tells whether the lock is contended.
#define ACQUIRE(type, name, try, side, begin, ...)                                                 \
    PREPARE(type##_##name)                                                                         \
    struct entry *entry = type##_ENTRY;                                                            \
    int result = entry ? real_##type##_##try(lock) : EBUSY;                                        \
    if (result == EBUSY) {                                                                         \
        if (entry) {                                                                               \
            ADD(entry->side.contended, 1);                                                         \
        }                                                                                          \
        result = real_##type##_##name(lock, ##__VA_ARGS__);                                        \
        if (entry && !is_acquired(result)) {                                                       \
            ADD(entry->side.given_up, 1);                                                          \
        }                                                                                          \
    }                                                                                              \
    return begin(entry, result)

// The four ways to take one kind of lock.
#define WAYS(type, name, side, begin)                                                              \
    EXPORTED int pthread_##type##_##name(pthread_##type##_t *lock)                                 \
    {                                                                                              \
        ACQUIRE(type, name, try##name, side, begin);                                               \
    }                                                                                              \
    EXPORTED int pthread_##type##_timed##name(pthread_##type##_t *lock,                            \
                                              const struct timespec *until)                        \
    {                                                                                              \
        ACQUIRE(type, timed##name, try##name, side, begin, until);                                 \
    }                                                                                              \
    EXPORTED int pthread_##type##_clock##name(pthread_##type##_t *lock, clockid_t clock,           \
                                              const struct timespec *until)                        \
    {                                                                                              \
        ACQUIRE(type, clock##name, try##name, side, begin, clock, until);                          \
    }                                                                                              \
    EXPORTED int pthread_##type##_try##name(pthread_##type##_t *lock)                              \
    {                                                                                              \
        PREPARE(type##_try##name)                                                                  \
        struct entry *entry = type##_ENTRY;                                                        \
        return begin(entry, real_##type##_try##name(lock));                                        \
    }

WAYS(mutex, lock, exclusive, begin_hold)
WAYS(rwlock, wrlock, exclusive, begin_hold)
WAYS(rwlock, rdlock, shared, begin_read)

EXPORTED int pthread_mutex_init(pthread_mutex_t *lock, const pthread_mutexattr_t *attributes)
{
    if (!LOAD(is_ready) && !look_up_functions()) {
        memset(lock, 0, sizeof *lock);
        return 0;
    }
    int result = real_mutex_init(lock, attributes);
    if (result == 0) {
        meet(lock, MUTEX, mutex_mark(lock), true, CALLER);
    }
    return result;
}

EXPORTED int pthread_mutex_unlock(pthread_mutex_t *lock)
{
    PREPARE(mutex_unlock)
    end_hold(find(lock));
    return real_mutex_unlock(lock);
}

// A wait for a condition ends a hold, and its return is an acquisition.
#define WAIT(name, ...)                                                                            \
    PREPARE(cond_##name)                                                                           \
    struct entry *entry = find(lock);                                                              \
    end_hold(entry);                                                                               \
    int result = real_cond_##name(condition, lock, ##__VA_ARGS__);                                 \
    begin_hold(entry, result == ETIMEDOUT ? 0 : result);                                           \
    return result

EXPORTED int pthread_cond_wait(pthread_cond_t *condition, pthread_mutex_t *lock)
{
    WAIT(wait);
}

EXPORTED int pthread_cond_timedwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                    const struct timespec *until)
{
    WAIT(timedwait, until);
}

EXPORTED int pthread_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *lock,
                                    clockid_t clock, const struct timespec *until)
{
    WAIT(clockwait, clock, until);
}

EXPORTED int pthread_rwlock_init(pthread_rwlock_t *lock, const pthread_rwlockattr_t *attributes)
{
    PREPARE(rwlock_init)
    int result = real_rwlock_init(lock, attributes);
    if (result == 0) {
        meet(lock, RWLOCK, rwlock_mark(lock), true, CALLER);
    }
    return result;
}

EXPORTED int pthread_rwlock_unlock(pthread_rwlock_t *lock)
{
    PREPARE(rwlock_unlock)
    struct entry *entry = find(lock);
    if (!end_read(entry, lock)) {
        end_hold(entry);
    }
    return real_rwlock_unlock(lock);
}

EXPORTED int pthread_spin_init(pthread_spinlock_t *lock, int shared)
{
    PREPARE(spin_init)
    int result = real_spin_init(lock, shared);
    if (result == 0) {
        meet(lock, SPINLOCK, NULL, true, CALLER);
    }
    return result;
}

INLINE int begin_spin_hold(struct entry *entry, int result)
{
    if (entry && result == 0) {
        entry->held_at = (uint64_t)CALLER;
    }
    return begin_hold(entry, result);
}

EXPORTED int pthread_spin_lock(pthread_spinlock_t *lock)
{
    PREPARE(spin_lock)
    struct entry *entry = entry_of(lock, SPINLOCK, NULL);
    if (!entry) {
        return real_spin_lock(lock);
    }
    int result = real_spin_trylock(lock);
    if (result == EBUSY) {
        ADD(entry->exclusive.contended, 1);
        ADD(entry->spinners, 1);
        result = real_spin_lock(lock);
        ADD(entry->spinners, -1);
    }
    return begin_spin_hold(entry, result);
}

EXPORTED int pthread_spin_trylock(pthread_spinlock_t *lock)
{
    PREPARE(spin_trylock)
    struct entry *entry = entry_of(lock, SPINLOCK, NULL);
    return begin_spin_hold(entry, real_spin_trylock(lock));
}

// A spinlock's release wakes nobody, so only here can its holder be seen. A new site takes the
// place of the lightest, if it is heavier.
static void blame(struct entry *entry, uint64_t weight)
{
    int chosen = 0;

    for (int index = 0; index < SPIN_HOLDERS; index++) {
        if (entry->holders[index].site == entry->held_at) {
            entry->holders[index].weight += weight;
            return;
        }
        chosen = entry->holders[index].weight < entry->holders[chosen].weight ? index : chosen;
    }
    if (weight > entry->holders[chosen].weight) {
        entry->holders[chosen].site = entry->held_at;
        entry->holders[chosen].weight = weight;
    }
}

EXPORTED int pthread_spin_unlock(pthread_spinlock_t *lock)
{
    PREPARE(spin_unlock)
    struct entry *entry = find(lock);
    uint64_t ns = end_hold(entry);
    if (ns && LOAD(entry->spinners)) {
        blame(entry, ns * LOAD(entry->spinners));
    }
    return real_spin_unlock(lock);
}
