// SPDX-License-Identifier: MIT OR GPL-2.0-only
// For `--hold`: times every hold of the kernel's mutexes and read/write semaphores by a recorded
// thread, and sums them up here.
#pragma once

#include "contention.h"

#define MAX_HELD 16

struct hold_totals {
    u64 acquisitions;
    u64 hold_ns;
    u64 max_hold_ns;
};

struct held {
    struct {
        u64 address;
        u64 since;
        u64 flags;
    } locks[MAX_HELD];
    u64 next;
};

struct {
    __uint(type, BPF_MAP_TYPE_TASK_STORAGE);
    __uint(map_flags, BPF_F_NO_PREALLOC);
    __type(key, int);
    __type(value, struct held);
} held_locks SEC(".maps");

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, struct kernel_lock);
    __type(value, struct hold_totals);
} lock_totals SEC(".maps");

u64 untimed_holds;

// A lock that another thread releases stays in the list, so the oldest is overwritten.
static __always_inline int begin_hold(u64 address, u32 flags)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct held *held =
        recorded(task) ? bpf_task_storage_get(&held_locks, task, 0, BPF_LOCAL_STORAGE_GET_F_CREATE)
                       : 0;

    if (!held)
        return 0;

    u64 slot = held->next & (MAX_HELD - 1);

    if (held->locks[slot].address)
        __sync_fetch_and_add(&untimed_holds, 1);
    held->locks[slot].address = address;
    held->locks[slot].flags = flags;
    held->locks[slot].since = bpf_ktime_get_ns();
    held->next++;
    return 0;
}

__noinline int add_hold(u64 address, u32 flags, u64 ns)
{
    struct kernel_lock lock = {.address = address, .flags = flags, .role = role_of(address, flags)};
    struct hold_totals *totals = bpf_map_lookup_elem(&lock_totals, &lock);

    if (!totals) {
        bpf_map_update_elem(&lock_totals, &lock, &(struct hold_totals){}, BPF_NOEXIST);
        totals = bpf_map_lookup_elem(&lock_totals, &lock);
    }
    if (!totals) {
        __sync_fetch_and_add(&untimed_holds, 1);
        return 0;
    }
    __sync_fetch_and_add(&totals->acquisitions, 1);
    __sync_fetch_and_add(&totals->hold_ns, ns);
    if (ns > totals->max_hold_ns)
        totals->max_hold_ns = ns;
    return 0;
}

static __always_inline int end_hold(u64 address)
{
    struct held *held = bpf_task_storage_get(&held_locks, bpf_get_current_task_btf(), 0, 0);

    for (u64 back = 1; held && back <= MAX_HELD; back++) {
        u64 slot = (held->next - back) & (MAX_HELD - 1);

        if (held->locks[slot].address == address) {
            held->locks[slot].address = 0;
            // Locks are mostly released in reverse order, which keeps the list short.
            for (int freed = 0;
                 freed < 4 && !held->locks[(held->next - 1) & (MAX_HELD - 1)].address; freed++)
                held->next--;
            return add_hold(address, held->locks[slot].flags,
                            bpf_ktime_get_ns() - held->locks[slot].since);
        }
    }
    return 0;
}

// Hides from the verifier that an argument is a pointer.
static __always_inline u64 first_argument(u64 *ctx)
{
    u64 address = 0;

    bpf_get_func_arg(ctx, 0, &address);
    return address;
}

// User space finds these programs by the prefix of their names.
#define ACQUIRES(function, flags, succeeded)                                                       \
    SEC("fexit/" #function)                                                                        \
    int hold_##function(u64 *ctx)                                                                  \
    {                                                                                              \
        return (succeeded) ? begin_hold(first_argument(ctx), flags) : 0;                           \
    }

#define RELEASES(function)                                                                         \
    SEC("fentry/" #function)                                                                       \
    int hold_##function(u64 *ctx)                                                                  \
    {                                                                                              \
        return end_hold(first_argument(ctx));                                                      \
    }

RELEASES(mutex_unlock)
RELEASES(up_read)
RELEASES(up_write)
ACQUIRES(mutex_lock, LCB_F_MUTEX, true)
ACQUIRES(mutex_lock_interruptible, LCB_F_MUTEX, (int)ctx[1] == 0)
ACQUIRES(mutex_lock_killable, LCB_F_MUTEX, (int)ctx[1] == 0)
ACQUIRES(mutex_trylock, LCB_F_MUTEX, (int)ctx[1] != 0)
ACQUIRES(down_read, LCB_F_READ, true)
ACQUIRES(down_read_interruptible, LCB_F_READ, (int)ctx[1] == 0)
ACQUIRES(down_read_killable, LCB_F_READ, (int)ctx[1] == 0)
ACQUIRES(down_read_trylock, LCB_F_READ, (int)ctx[1] != 0)
ACQUIRES(down_write, LCB_F_WRITE, true)
ACQUIRES(down_write_killable, LCB_F_WRITE, (int)ctx[1] == 0)
ACQUIRES(down_write_trylock, LCB_F_WRITE, (int)ctx[1] != 0)

// The write hold ends and a read hold begins.
SEC("fentry/downgrade_write")
int hold_downgrade_write(u64 *ctx)
{
    end_hold(first_argument(ctx));
    return begin_hold(first_argument(ctx), LCB_F_READ);
}
