// SPDX-License-Identifier: MIT OR GPL-2.0-only
// File locks that a thread is refused, and tries again for. The scheduler's hooks see the rest,
// since a release wakes those who block. A lock that nobody is refused costs a lookup.
#pragma once

#include "adopt.h"

#define MAX_REFUSED_LOCKS 1024
// The locks of one file that are searched for the one in the way.
#define MAX_LOCKS_OF_FILE 64
#define UNKNOWN_BLOCKER 1

struct held_lock {
    u64 inode;
    // A table of descriptors for a POSIX lock, and an open file for the others.
    u64 owner;
};

struct wanted_lock {
    u64 start;
    u64 end;
    u64 print;
};

// The holds whose end is worth telling.
struct {
    __uint(type, BPF_MAP_TYPE_LRU_HASH);
    __uint(max_entries, MAX_REFUSED_LOCKS);
    __type(key, struct held_lock);
    __type(value, struct wanted_lock);
} in_the_way SEC(".maps");

static __always_inline bool overlaps(u64 lock, u64 start, u64 end)
{
    return WORD(lock, file_lock, fl_start) <= end && WORD(lock, file_lock, fl_end) >= start;
}

// 0 if none is in the way. The list can change meanwhile, which at worst finds a lock that has
// just gone.
__noinline u64 find_blocker(u64 list, u64 request)
{
    u64 start = WORD(request, file_lock, fl_start);
    u64 end = WORD(request, file_lock, fl_end);
    u64 link = WORD(list, list_head, next);
    bool writes = (u8)LOCK_WORD(request, type) == F_WRLCK;

    for (int step = 0; step < MAX_LOCKS_OF_FILE && link; step++) {
        if (link == list)
            return 0;

        u64 lock = link - LOCK_OFFSET(list);

        if (LOCK_WORD(lock, owner) != LOCK_WORD(request, owner) && overlaps(lock, start, end) &&
            (writes || (u8)LOCK_WORD(lock, type) == F_WRLCK))
            return lock;
        link = WORD(link, list_head, next);
    }
    return UNKNOWN_BLOCKER;
}

// Returns the lock's print.
static __always_inline u64 refused(u32 context, u64 task, u64 inode, u64 request,
                                   struct sched_message *message)
{
    struct draft *draft = own_draft(context);
    u64 locks = WORD(inode, inode, i_flctx);
    u64 list = context == CONTEXT_FLOCK ? OFFSET(file_lock_context, flc_flock)
                                        : OFFSET(file_lock_context, flc_posix);
    u64 blocker = find_blocker(locks + list, request);
    struct wanted_lock wanted = {WORD(request, file_lock, fl_start),
                                 WORD(request, file_lock, fl_end)};

    if (!draft)
        return 0;

    struct resource_message *fields =
        start_draft(draft, task, RESOURCE_FLOCK, message->header.time);

    if (context == CONTEXT_POSIX_LOCK) {
        fields->kind =
            LOCK_WORD(request, flags) & FL_OFDLCK ? RESOURCE_OPEN_FILE_LOCK : RESOURCE_POSIX_LOCK;
        fields->has_range = true;
        fields->start = wanted.start;
        fields->end = wanted.end;
    }
    wanted.print = describe_file(context, LOCK_WORD(request, file), false);
    if (!blocker) {
        message->header.kind = MESSAGE_LOCK_MISSED;
    } else if (blocker != UNKNOWN_BLOCKER && wanted.print) {
        struct held_lock held = {inode, LOCK_WORD(blocker, owner)};

        bpf_map_update_elem(&in_the_way, &held, &wanted, 0);
        // A lock has its taker's pid in the first namespace alone.
        message->bystander.pid = pid_level == 0 ? LOCK_WORD(blocker, pid) : 0;
    }
    return wanted.print;
}

static __always_inline u64 freed(u64 inode, u64 request)
{
    struct held_lock held = {inode, LOCK_WORD(request, owner)};
    struct wanted_lock *wanted = bpf_map_lookup_elem(&in_the_way, &held);

    if (!wanted || !overlaps(request, wanted->start, wanted->end))
        return 0;

    u64 print = wanted->print;

    bpf_map_delete_elem(&in_the_way, &held);
    return print;
}

// Both tracepoints have the inode, the request and its result.
static __always_inline void on_file_lock(u32 context, u64 *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread_state *thread = recorded(task);
    struct scratch *scratch = thread && thread->described ? own_scratch(context) : 0;

    if (!scratch)
        return;

    u64 inode = address_of(scratch, (void *)ctx[0]);
    u64 request = address_of(scratch, (void *)ctx[1]);
    struct sched_message message = {.header.thread = thread->id, .place.syscall = -1};
    int result = (int)ctx[2];
    u64 print = 0;

    if (LOCK_WORD(request, flags) & FL_ACCESS)
        return;
    if (result == -EAGAIN) {
        message.header.time = bpf_ktime_get_ns();
        message.header.kind = MESSAGE_LOCK_REFUSED;
        print = refused(context, address_of(scratch, task), inode, request, &message);
        thread->refused.inode = inode;
        thread->refused.start = WORD(request, file_lock, fl_start);
        thread->refused.print = print;
    } else if (!result && (u8)LOCK_WORD(request, type) == F_UNLCK) {
        message.header.kind = MESSAGE_LOCK_FREED;
        print = freed(inode, request);
    } else if (!result && thread->refused.inode == inode &&
               thread->refused.start == WORD(request, file_lock, fl_start)) {
        message.header.kind = MESSAGE_LOCK_TAKEN;
        print = thread->refused.print;
        thread->refused.inode = 0;
    }
    if (!print)
        return;
    message.header.time = message.header.time ?: bpf_ktime_get_ns();
    follow(thread, message.header.time);
    if (message.header.kind == MESSAGE_LOCK_FREED)
        capture(context, ctx, task, thread, &message);
    message.place.address = print;
    message.has_resource = true;
    if (!send(own_ring(), &message, sizeof message))
        __sync_fetch_and_add(&lost_others, 1);
}

SEC("tp_btf/flock_lock_inode")
int on_flock(u64 *ctx)
{
    on_file_lock(CONTEXT_FLOCK, ctx);
    return 0;
}

SEC("tp_btf/posix_lock_inode")
int on_posix_lock(u64 *ctx)
{
    on_file_lock(CONTEXT_POSIX_LOCK, ctx);
    return 0;
}
