// Finds and makes a lock's entry. It runs inside other people's programs, at any moment and from
// their allocators, so it allocates nothing, takes no lock of theirs and is no cancellation point.
#pragma once

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

#include "callers.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)
#define ADD(place, value) __atomic_fetch_add(&(place), value, __ATOMIC_RELAXED)

enum { PAGE = 4096, REUSE_SEARCH = 16, MARK = 0x686f6c64 };

// The kernel zeroes this page in a child of fork, which then makes a table of its own.
static struct {
    struct table *table;
    bool tried;
    bool changing;
} __attribute__((aligned(PAGE))) own;

// Set while a thread changes the table, in case that brings it here again.
static THREAD_LOCAL bool is_inside;

static char socket_name[64];

static inline uint64_t now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

// A socket reaches holdup from a process that has changed its user or its root folder.
static bool hand_over(int file)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(socket_name);
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof(int))];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof(int)),
                            .cmsg_level = SOL_SOCKET,
                            .cmsg_type = SCM_RIGHTS}};
    struct iovec byte = {.iov_base = "", .iov_len = 1};
    struct msghdr message = {.msg_iov = &byte,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    long link = syscall(SYS_socket, AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);

    memcpy(address.sun_path + 1, socket_name, length);
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    bool sent = !syscall(SYS_connect, link, &address,
                         offsetof(struct sockaddr_un, sun_path) + 1 + length) &&
                syscall(SYS_sendmsg, link, &message, MSG_NOSIGNAL) == 1;
    syscall(SYS_close, link);
    return sent;
}

// Growing a file past this limit would raise a signal.
static bool may_make_file(void)
{
    uint64_t limit[2];

    return !syscall(SYS_getrlimit, 1 /* RLIMIT_FSIZE */, limit) && limit[0] >= sizeof(struct table);
}

static void make_table(void)
{
    const char *name = getenv("HOLDUP_HOLD");

    // A child of fork goes by the name that its parent saw, since servers clear their environment.
    if (name && !*socket_name) {
        strncpy(socket_name, name, sizeof socket_name - 1);
    }
    own.tried = *socket_name;
    if (!own.tried || madvise(&own, PAGE, MADV_WIPEONFORK) || !may_make_file()) {
        return;
    }
    int file = (int)syscall(SYS_memfd_create, "holdup-hold", MFD_CLOEXEC);
    // The program may have an `mmap` of its own, which takes locks.
    struct table *table =
        (void *)syscall(SYS_mmap, NULL, sizeof *table, (long)(PROT_READ | PROT_WRITE),
                        (long)MAP_SHARED, (long)file, 0L);
    if (table != MAP_FAILED && !syscall(SYS_ftruncate, file, sizeof *table)) {
        table->created = now();
        madvise(table, sizeof *table, MADV_DONTFORK);
        madvise(table, sizeof *table, MADV_DONTDUMP);
        STORE(own.table, hand_over(file) ? table : NULL);
    }
    if (table != MAP_FAILED && !own.table) {
        syscall(SYS_munmap, table, sizeof *table);
    }
    syscall(SYS_close, file);
}

// It sleeps, since a real-time thread that spun could keep the holder from its CPU.
static struct table *begin_change(void)
{
    while (__atomic_test_and_set(&own.changing, __ATOMIC_ACQUIRE)) {
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = 1000}, NULL);
    }
    if (!own.tried) {
        make_table();
    }
    return own.table;
}

static void end_change(void)
{
    __atomic_clear(&own.changing, __ATOMIC_RELEASE);
}

static inline struct entry *find(const volatile void *lock)
{
    struct table *table = LOAD(own.table);
    uint32_t index = table ? LOAD(table->buckets[bucket_of((uint64_t)lock)]) : 0;

    for (; index; index = table->entries[index].next) {
        struct entry *entry = &table->entries[index];

        if (entry->address == (uint64_t)lock && !LOAD(entry->died)) {
            return entry;
        }
    }
    return NULL;
}

// An entry that was never contended is used again by the same code, so churn takes no memory.
static struct entry *make_entry(struct table *table, uint64_t address, enum kind kind,
                                const uint64_t *frames, bool is_init, uint64_t time)
{
    uint32_t *bucket = &table->buckets[bucket_of(address)];
    uint32_t index = *bucket;

    for (int step = 0; index && step < REUSE_SEARCH; step++, index = table->entries[index].next) {
        struct entry *old = &table->entries[index];

        if (old->address == address && old->kind == kind && !old->exclusive.contended &&
            !old->shared.contended && is_init == (old->init_site[0] != 0) &&
            !memcmp(is_init ? old->init_site : old->first_use, frames, sizeof old->init_site)) {
            old->lives++;
            old->depth = 0;
            old->born = time;
            STORE(old->died, 0);
            return old;
        }
    }
    if (table->last_entry + 1 == MAX_ENTRIES) {
        table->uncounted++;
        return NULL;
    }
    struct entry *entry = &table->entries[++table->last_entry];
    *entry =
        (struct entry){.address = address, .next = *bucket, .kind = kind, .born = time, .lives = 1};
    memcpy(is_init ? entry->init_site : entry->first_use, frames, sizeof entry->init_site);
    STORE(*bucket, table->last_entry);
    return entry;
}

// For a lock that is being initialised, or taken for the first time. `mark` is a spare word in
// it, or null. A lock that lacks the mark is new, though no call has said so.
static __attribute__((noinline)) struct entry *meet(const volatile void *lock, enum kind kind,
                                                    uint64_t *mark, bool is_init, void *caller)
{
    const uint64_t lone_frame[FRAMES] = {(uint64_t)caller};
    struct entry *entry = NULL;
    int saved_errno = errno;

    if (is_inside || (own.tried && !LOAD(own.table))) {
        return NULL;
    }
    is_inside = true;
    const uint64_t *frames = own.table && own.table->uncounted ? NULL : callers();
    frames = frames ? frames : lone_frame;
    struct table *table = begin_change();
    if (table) {
        uint64_t time = now();

        entry = find(lock);
        if (entry && (is_init || entry->kind != kind || (mark && *mark != MARK))) {
            STORE(entry->died, time);
            entry = NULL;
        }
        entry = entry ? entry : make_entry(table, (uint64_t)lock, kind, frames, is_init, time);
    }
    if (entry && !is_init && !entry->first_use[0]) {
        memcpy(entry->first_use, frames, sizeof entry->first_use);
    }
    if (entry && mark) {
        STORE(*mark, MARK);
    }
    end_change();
    is_inside = false;
    errno = saved_errno;
    return entry;
}
