// SPDX-License-Identifier: MIT OR GPL-2.0-only
// The hooks in the scheduler, and two small programs that user space calls.
#include "adopt.h"
#include "contention.h"
#include "coroutines.h"
#include "file_locks.h"
#include "holds.h"
#include "java_locks.h"
#include "lives.h"
#include "ticks.h"
#include "transfers.h"

char LICENSE[] SEC("license") = "Dual MIT/GPL";

// Unused. They put the types that are otherwise only on a stack into the BTF.
struct sched_message *sched_message_type;
struct migration_message *migration_message_type;
struct contention_message *contention_message_type;
struct contention_end_message *contention_end_message_type;
struct repeated_spins_message *repeated_spins_message_type;
struct coroutine_message *coroutine_message_type;
enum operand *operand_type;
enum scheduler *scheduler_type;
struct java_lock_message *java_lock_message_type;
struct lease_message *lease_message_type;
struct closing_message *closing_message_type;
struct tick_message *tick_message_type;
struct tcp_delay_message *tcp_delay_message_type;

// Two sleeps with different prints are in different calls, which tells a new wait from a lost race.
static __always_inline u64 call_print(struct task_struct *task)
{
    return long_lived_print((struct pt_regs *)bpf_task_pt_regs(task));
}

// Reads the kernel's own counters, so that a switch that was never seen here is counted as lost.
static __always_inline void count_switch(struct task_struct *task, struct thread_state *thread,
                                         struct sched_message *message)
{
    u64 voluntary = task->nvcsw;
    u64 switches = voluntary + task->nivcsw;
    u64 runtime = task->se.sum_exec_runtime;

    if (switches > thread->switches + 1 && !thread->adopted)
        __sync_fetch_and_add(&lost_switches, switches - thread->switches - 1);
    else if (thread->thought_absent)
        message->unseen_run_ns = (runtime - thread->runtime) | 1;
    message->voluntary = thread->adopted ? message->state != 0 : voluntary != thread->voluntary;
    thread->adopted = false;
    thread->voluntary = voluntary;
    thread->switches = switches;
    thread->runtime = runtime;
}

#define MAX_NESTED_QUOTAS 6

// A cgroup counts one as each period in which it ran out of quota ends, which lets its tasks go on.
static __always_inline u32 throttlings(struct task_struct *task)
{
    u32 count = 0;

    if (!bpf_core_field_exists(((struct cfs_bandwidth *)0)->nr_throttled))
        return 0;

    struct task_group *group = task->sched_task_group;

    for (int level = 0; level < MAX_NESTED_QUOTAS && group; level++, group = group->parent)
        count += group->cfs_bandwidth.nr_throttled;
    return count;
}

static __always_inline void note_runnable(struct task_struct *task, struct thread_state *thread)
{
    thread->throttlings = throttlings(task);
    thread->knows_throttlings = true;
}

static __always_inline s8 niceness(struct task_struct *task)
{
    return (s8)(task->policy == SCHED_IDLE && task->prio >= 100 ? 20 : task->prio - DEFAULT_PRIO);
}

static __always_inline void name_bystander(struct task_struct *task, struct sched_message *message)
{
    if (task->pid) {
        message->has_bystander = true;
        identify(task, &message->bystander);
    }
}

// What the kernel says of a switch out at that moment alone.
static __always_inline void note_departure(u64 *ctx, struct task_struct *task,
                                           struct thread_state *thread,
                                           struct sched_message *message)
{
    message->header.thread = announced_id(task, thread, message->header.time);
    tell_repeated_spins(thread, message->header.time);
    // A task stays runnable if it is preempted on its way to sleep, or finds a signal pending.
    if (!(bool)ctx[0] && task->__state)
        message->state = sleeping_state(ctx, task) | task->exit_state;
    if (long_ns && thread->pacing.is_hidden)
        tell_missed_wait();
    count_switch(task, thread, message);
    message->niceness = niceness(task);
    if (!message->state)
        note_runnable(task, thread);
    // A waker that came too late to keep the task on its CPU holds this lock until it is off, or
    // has marked it and left the rest to the task's own CPU.
    message->being_woken = task->pi_lock.raw_lock.locked || task->__state == TASK_WAKING;
    message->io_wait = BPF_CORE_READ_BITFIELD(task, in_iowait);
    thread->tcp.sock = 0;
}

// Where the current task waits, and for what. That is the same as it leaves and as it comes back.
static __always_inline void locate(u32 context, u64 *ctx, struct task_struct *task,
                                   struct thread_state *thread, struct sched_message *message)
{
    if (is_cpu_wanted())
        capture(context, ctx, task, thread, message);
    if (thread->scheduler && message->has_user_side)
        tell_coroutine(message->header.time, message->state != 0);
    if (message->state && message->has_user_side)
        note_resource(context, task, thread, ctx, message);
    if (message->state &&
        (message->place.syscall == SYS_FUTEX || message->place.syscall == SYS_FUTEX_WAIT)) {
        u64 print = call_print(task);

        message->same_call = print == thread->call_print;
        thread->call_print = print;
        if (thread->java.is_java && message->has_user_side)
            tell_java_lock(message->header.time);
    }
}

// No sample has gone ahead of it.
static __always_inline bool is_recognised(struct sched_message *message)
{
    return !verify && message->place.kernel_leaf &&
           (message->place.user_leaf || !message->has_user_side);
}

SEC("tp_btf/sched_switch")
int on_switch(u64 *ctx)
{
    struct task_struct *prev = (void *)ctx[1];
    struct task_struct *next = (void *)ctx[2];
    struct thread_state *leaving = recorded(prev);
    struct thread_state *arriving = recorded(next);

    if (!leaving && !arriving)
        return 0;
    tell_missed_exec(CONTEXT_SCHEDULER, prev, leaving);

    TIMED u64 time = bpf_ktime_get_ns();
    struct sched_message message = {.header = {.time = time, .kind = MESSAGE_SWITCH},
                                    .place.syscall = -1};

    if (leaving) {
        note_departure(ctx, prev, leaving, &message);

        bool can_wait = has_return_hook && may_hide(leaving, &message);

        if (!can_wait)
            locate(CONTEXT_SCHEDULER, ctx, prev, leaving, &message);
        if (!has_return_hook)
            can_wait = may_hide(leaving, &message) && is_recognised(&message);
        if (can_wait)
            hide(leaving, &message);
        else
            end_gap(leaving);
    }

    bool has_departure = leaving && !message.is_left_out;
    bool has_arrival = false;

    if (arriving) {
        message.other = announced_id(next, arriving, time);
        message.after_throttling =
            arriving->knows_throttlings && throttlings(next) > arriving->throttlings;
        arriving->knows_throttlings = false;
        arriving->heap.running_since = arriving->heap.cold_sum ? bpf_ktime_get_ns() : time;
        has_arrival = is_arrival_wanted(arriving, time);
    }
    if (!has_departure && !has_arrival)
        return 0;
    if (!arriving)
        name_bystander(next, &message);
    else if (!leaving)
        name_bystander(prev, &message);

    bool is_sent = send(own_ring(), &message, sizeof message);

    if (!is_sent)
        __sync_fetch_and_add(has_departure ? &lost_switches : &lost_others, 1);
    else if (arriving)
        arriving->thought_absent = false;
    if (leaving && has_departure)
        leaving->thought_absent = is_sent;
    if (leaving && message.state & TASK_DEAD)
        mark_ended(leaving);
    return 0;
}

// From Linux 6.16 on. The task is current again, and has not yet left the scheduler.
SEC("tp_btf/sched_exit_tp")
int on_return(u64 *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread_state *thread = recorded(task);

    if (!thread || !(thread->pacing.owes_departure || thread->pacing.is_hidden))
        return 0;

    TIMED u64 time = bpf_ktime_get_ns();

    // The kernel has not reported the switch to it, and this is the last chance to take the stacks.
    if (thread->pacing.is_hidden) {
        if (!is_arrival_wanted(thread, time))
            return 0;
        thread->thought_absent = true;
    }
    if (!thread->pacing.owes_departure)
        return 0;
    thread->pacing.owes_departure = false;
    locate(CONTEXT_RETURN, ctx, task, thread, &thread->pacing.departure.sched);
    tell_departure(thread);
    return 0;
}

// Unlike `sched_wakeup`, this always runs in the waker's context.
SEC("tp_btf/sched_waking")
int on_waking(u64 *ctx)
{
    struct task_struct *task = (void *)ctx[0];
    struct task_struct *current = bpf_get_current_task_btf();
    struct thread_state *woken = recorded(task);

    // A task that is woken while it is current never sleeps. It is also the one case in which
    // interrupts may be on.
    if (task == current || (!woken && !is_storage_busy(task)))
        return 0;

    TIMED u64 time = bpf_ktime_get_ns();

    if (woken) {
        note_runnable(task, woken);
        if (!is_wakeup_wanted(woken, time))
            return 0;
    }

    struct thread_state *waker = woken ? recorded(current) : 0;
    struct sched_message message = {.header = {.time = time, .kind = MESSAGE_WAKING},
                                    .place.syscall = -1};

    if (woken) {
        message.header.thread = announced_id(task, woken, time);
        if (woken->tcp.sock)
            report_tcp_delay(woken, time);
    }
    if (waker) {
        message.other = announced_id(current, waker, time);
        end_gap(waker);
    } else {
        name_bystander(woken ? current : task, &message);
    }
    capture(CONTEXT_SCHEDULER, ctx, current, waker, &message);
    // No hook tells where a virtual thread releases a lock. It mostly wakes a carrier there.
    if (waker && waker->scheduler == SCHEDULER_LOOM && message.has_user_side)
        tell_coroutine(time, false);
    if (!send(own_ring(), &message, sizeof message))
        __sync_fetch_and_add(&lost_others, 1);
    return 0;
}

SEC("tp_btf/sched_migrate_task")
int on_migrate(u64 *ctx)
{
    struct task_struct *task = (void *)ctx[0];
    struct task_struct *current = bpf_get_current_task_btf();
    struct thread_state *moved = recorded(task);
    bool is_wanted =
        moved ? moved->described && !(long_ns && moved->pacing.is_hidden) : is_storage_busy(task);

    if (!is_wanted || cpu_of(task) == (u32)ctx[1])
        return 0;

    struct thread_state *mover = moved ? recorded(current) : 0;
    struct migration_message message = {
        .header = {bpf_ktime_get_ns(), MESSAGE_MIGRATION, moved ? moved->id : 0},
        .other = mover ? mover->id : 0,
        .from = cpu_of(task),
        .to = ctx[1],
        .has_bystander = !moved || (!mover && current->pid),
    };

    if (!moved)
        identify(task, &message.bystander);
    else if (message.has_bystander)
        identify(current, &message.bystander);
    if (!send(own_ring(), &message, sizeof message))
        __sync_fetch_and_add(&lost_others, 1);
    return 0;
}

// A CPU that comes online has no ring, or has lost its perf events.
u8 replugged[MAX_CPUS];
u64 replugs;

SEC("tp_btf/cpuhp_exit")
int on_hotplug(u64 *ctx)
{
    // A driver that asks to hear of CPUs is called for those that are online already.
    if ((u32)ctx[1] == bpf_core_enum_value(enum cpuhp_state, CPUHP_ONLINE))
        return 0;
    replugged[ctx[0] & (MAX_CPUS - 1)] = true;
    __sync_fetch_and_add(&replugs, 1);
    return 0;
}

u64 caller_task;
u64 caller_time;

// Tells the programs who the recorder is, and the recorder what the time is outside any time
// namespace.
SEC("syscall")
int note_caller(void *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct pid *pid = BPF_CORE_READ(task, thread_pid);
    struct upid *upid;

    pid_level = BPF_CORE_READ(pid, level);
    upid = pid_at_own_level(pid);
    pid_namespace = (u64)BPF_CORE_READ(upid, ns);
    caller_task = (u64)task;
    recorder_tgid = task->tgid;
    caller_time = bpf_ktime_get_ns();
    return 0;
}

u64 symbol_address;
u8 symbol_name[640];

// Names one kernel return address. That spares reading all of /proc/kallsyms at start-up, and
// covers modules that are loaded later.
SEC("syscall")
int name_symbol(void *ctx)
{
    static const char format[] = "%pB";
    u64 address = symbol_address;

    return bpf_snprintf((char *)symbol_name, sizeof symbol_name, format, &address, sizeof address) <
           0;
}
