// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Decides which tasks to record, and takes in those that exist already.
#pragma once

#include "budget.h"
#include "capture.h"
#include "descriptors.h"

#define MAX_ANCESTORS 1024
#define MAX_CPUS 8192

enum target {
    TARGET_COMMAND,
    TARGET_PROCESSES,
    TARGET_THREADS,
    TARGET_CGROUPS,
    TARGET_MACHINE,
};

const volatile enum target target;
const volatile bool inherit = true;

// A switch on these CPUs gets no stacks. It is still sent, since it ends other threads' waits.
const volatile u8 unwanted_cpus[MAX_CPUS / 8];

// The pids, tids or cgroup ids of the target.
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 1);
    __type(key, u64);
    __type(value, u8);
} wanted SEC(".maps");

// Existing tasks are being taken in, so a parent may belong and not be recorded yet.
u32 adopting;
// Tells user space to run the iterator again.
u64 cgroup_moves;
struct snapshot snapshot;

static __always_inline bool is_cpu_wanted(void)
{
    u32 cpu = bpf_get_smp_processor_id() & (MAX_CPUS - 1);

    return !(unwanted_cpus[cpu / 8] >> (cpu % 8) & 1);
}

static __always_inline bool is_listed(u64 id)
{
    return bpf_map_lookup_elem(&wanted, &id);
}

struct search {
    void *at;
    bool found;
};

static __always_inline long search_processes(u32 depth, struct search *search)
{
    struct task_struct *task = search->at;

    if (!BPF_CORE_READ(task, pid) || BPF_CORE_READ(task, tgid) == recorder_tgid)
        return 1;
    search->found = is_listed(visible_id(BPF_CORE_READ(task, group_leader, thread_pid)));
    search->at = BPF_CORE_READ(task, real_parent);
    return search->found || !inherit;
}

static __always_inline long search_cgroups(u32 depth, struct search *search)
{
    struct cgroup *cgroup = search->at;

    search->found = is_listed(BPF_CORE_READ(cgroup, kn, id));
    search->at = BPF_CORE_READ(cgroup, self.parent, cgroup);
    return search->found || !search->at;
}

DEFINE_LOOP(search_processes, MAX_ANCESTORS)
DEFINE_LOOP(search_cgroups, MAX_ANCESTORS)

static __always_inline bool is_in_cgroups(struct task_struct *task)
{
    struct search search = {.at = BPF_CORE_READ(task, cgroups, dfl_cgrp)};

    LOOP(search_cgroups, &search);
    return search.found;
}

static __always_inline bool is_wanted(struct task_struct *task)
{
    struct search search = {.at = BPF_CORE_READ(task, group_leader)};

    if (target == TARGET_THREADS)
        return is_listed(visible_id(BPF_CORE_READ(task, thread_pid)));
    if (target == TARGET_CGROUPS)
        return is_in_cgroups(task);
    if (target == TARGET_PROCESSES)
        LOOP(search_processes, &search);
    return search.found || target == TARGET_MACHINE;
}

// A task that was missed at its birth belongs with its process or its parent, even in a daemon that
// no longer descends from the target.
static __always_inline bool has_recorded_kin(struct task_struct *task)
{
    return inherit && (target == TARGET_COMMAND || target == TARGET_PROCESSES) &&
           task->tgid != recorder_tgid &&
           (recorded(task->group_leader) || recorded(task->real_parent));
}

// Whether a new task is to be recorded. `from` is its parent's state.
static __always_inline bool is_child_wanted(struct task_struct *parent, struct thread_state *from,
                                            struct task_struct *task)
{
    if (target == TARGET_CGROUPS)
        return is_in_cgroups(task);
    if (target == TARGET_MACHINE)
        return true;
    if (target == TARGET_PROCESSES && !from)
        return adopting && inherit && is_wanted(parent);
    return from ? inherit : (u64)parent == launcher && task->tgid != parent->tgid;
}

static __always_inline struct thread_state *adopt(struct task_struct *task, bool described)
{
    if (task->flags & PF_EXITING)
        return 0;

    struct thread_state *thread = storage_for(task);

    if (!thread)
        __sync_fetch_and_add(&missed_threads, 1);
    if (!thread || !claim(task, thread))
        return 0;
    note_address_space(task, thread);
    thread->adopted = true;
    thread->described = described;
    publish(thread);
    // It may have made its last switch before the hooks could see it.
    if (task->__state & TASK_DEAD)
        mark_ended(thread);
    return thread;
}

static __always_inline void take_snapshot(struct task_struct *task, struct thread_state *thread)
{
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    struct sched_message *message = &snapshot.message;
    u32 state = task->__state;

    // One that is still on its CPU but about to sleep may be past the hook already.
    if (!state && BPF_CORE_READ_BITFIELD_PROBED(task, on_cpu))
        return;
    snapshot.condition = CONDITION_ABSENT;
    message->state = state & (TASK_NEW | TASK_WAKING) ? 0 : state | task->exit_state;
    message->io_wait = BPF_CORE_READ_BITFIELD(task, in_iowait);
    long bytes = bpf_get_task_stack(task, snapshot.frames, sizeof snapshot.frames, 0);
    snapshot.count = bytes > 0 ? (u64)bytes / 8 : 0;
    if (!has_user_side(task, thread))
        return;
    capture_syscall(thread, regs, &message->place, false);
    if (message->state)
        note_resource(CONTEXT_ITERATOR, task, thread, (void *)saved_stack_pointer(task), message);
    read_registers(thread, regs, &snapshot.user);
    note_thread(task, &snapshot.user);
    message->has_user_side = true;
    snapshot.stack_end = end_of_stack(task, thread, regs->sp);
}

// Runs after the hooks are live, so that no task slips between the two. User space reads one
// snapshot at a time, so the iterator's buffer never overflows and no task is shown twice.
SEC("iter/task")
int find_tasks(struct bpf_iter__task *ctx)
{
    struct task_struct *task = ctx->task;

    if (!task)
        return 0;

    u64 time = bpf_ktime_get_ns();
    struct thread_state *thread = recorded(task);
    bool belongs = is_wanted(task) || has_recorded_kin(task);

    __builtin_memset(&snapshot.message, 0, sizeof snapshot.message);
    // What describes its resource goes through a ring, and must sort before it.
    snapshot.message.header.time = time - 1;
    snapshot.message.place.syscall = -1;
    snapshot.condition = CONDITION_RUNNING;
    snapshot.count = 0;
    if (thread && !belongs && target == TARGET_CGROUPS && !(task->flags & PF_EXITING)) {
        snapshot.condition = CONDITION_DISMISSED;
        mark_ended(thread);
    } else if (!belongs || (thread && thread->described)) {
        return 0;
    } else if (target == TARGET_COMMAND) {
        // It was missed at its birth, and its next hook will tell of it. A snapshot's code would
        // take the verifier longer than such a rare thread is worth.
        adopt(task, false);
        return 0;
    } else {
        thread = thread ?: adopt(task, true);
        if (!thread)
            return 0;
        thread->described = true;
        take_snapshot(task, thread);
        // Its run time will place its return, should the kernel not report that.
        if (snapshot.condition == CONDITION_ABSENT) {
            thread->runtime = task->se.sum_exec_runtime;
            thread->thought_absent = true;
        }
    }
    snapshot.thread.header.time = time;
    snapshot.thread.header.thread = thread->id;
    snapshot.cpu = cpu_of(task);
    identify_with_user(task, &snapshot.thread);
    if (snapshot.condition == CONDITION_DISMISSED)
        bpf_task_storage_delete(&threads, task);
    bpf_seq_write(ctx->meta->seq, &snapshot, sizeof snapshot);
    return 0;
}

// Set by user space: hidden waits that began before this are to be told. The last look ends all
// gaps too.
u64 overdue_before;
u32 is_last_look;

// A wait that does not end is told by no hook.
SEC("iter/task")
int find_overdue(struct bpf_iter__task *ctx)
{
    struct task_struct *task = ctx->task;
    struct thread_state *thread = task ? recorded(task) : 0;

    if (!task || !thread)
        return 0;

    struct pacing *it = &thread->pacing;
    u64 left_at = it->left_at;

    if (is_last_look)
        end_gap(thread);
    if (!it->is_hidden || left_at >= overdue_before)
        return 0;
    snapshot.message = it->departure.sched;
    snapshot.message.header.time--;
    snapshot.count = 0;
    if (has_return_hook)
        take_snapshot(task, thread);
    // It may have come back meanwhile.
    if (it->left_at != left_at || !__sync_lock_test_and_set(&it->is_hidden, 0))
        return 0;
    thread->thought_absent = true;
    reveal(thread);
    if (!has_return_hook) {
        tell_departure(thread);
        return 0;
    }
    snapshot.condition = CONDITION_OVERDUE;
    snapshot.message.state = it->departure.sched.state;
    snapshot.thread.header = it->departure.sched.header;
    snapshot.cpu = it->departure.cpu;
    identify(task, &snapshot.thread.identity);
    bpf_seq_write(ctx->meta->seq, &snapshot, sizeof snapshot);
    return 0;
}

// The task that is named is recorded at once. The iterator does the rest of its process, and
// dismisses tasks that have left.
SEC("tp_btf/cgroup_attach_task")
int on_cgroup_move(u64 *ctx)
{
    struct task_struct *task = (void *)ctx[2];
    bool belongs = is_in_cgroups(task);

    if (belongs)
        adopt(task, false);
    if (belongs || recorded(task))
        __sync_fetch_and_add(&cgroup_moves, 1);
    return 0;
}
