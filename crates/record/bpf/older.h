// SPDX-License-Identifier: MIT OR GPL-2.0-only
// What Linux 5.15 lacks, and what takes its place. The verifier never sees the branch not taken.
#pragma once

#include "kernel.h"

// From Linux 5.17 and 5.18 on.
const volatile bool has_loop_helper = true;
const volatile bool has_state_argument = true;

#define MAX_ROUNDS 4096

// Nothing is kept in it. A visit to each of its entries is a loop.
struct {
    __uint(type, BPF_MAP_TYPE_ARRAY);
    __uint(max_entries, MAX_ROUNDS);
    __type(key, u32);
    __type(value, u8);
} rounds SEC(".maps");

// A loop's step must return 0 or 1. clang 19 sees where a function does that anyway, and the
// verifier does not.
static __always_inline long zero_or_one(long result)
{
    barrier_var(result);
    return result ? 1 : 0;
}

// Makes `LOOP(step, context)` call `step(index, context)` while it returns 0, at most `count`
// times.
#define DEFINE_LOOP(step, count)                                                                   \
    static __always_inline u32 step##_count(void)                                                  \
    {                                                                                              \
        return (count);                                                                            \
    }                                                                                              \
    static long step##_by_helper(u32 index, void *context)                                         \
    {                                                                                              \
        return zero_or_one(step(index, context));                                                  \
    }                                                                                              \
    static long step##_by_map(void *map, const u32 *index, void *value, void *context)             \
    {                                                                                              \
        return *index >= step##_count() ? 1 : zero_or_one(step(*index, context));                  \
    }

#define LOOP(step, context)                                                                        \
    (has_loop_helper ? bpf_loop(step##_count(), step##_by_helper, context, 0)                      \
                     : bpf_for_each_map_elem(&rounds, step##_by_map, context, 0))

static __always_inline u32 cpu_of(struct task_struct *task)
{
    return bpf_core_field_exists(task->thread_info.cpu) ? task->thread_info.cpu : task->wake_cpu;
}

// Of a task that is falling asleep, in `sched_switch`. A waker can have overwritten its own field.
static __always_inline u32 sleeping_state(const u64 *ctx, struct task_struct *task)
{
    if (has_state_argument)
        return ctx[3];

    u32 state = task->__state;

    return state == TASK_WAKING ? TASK_INTERRUPTIBLE : state;
}
