// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Leaves short waits out, in the slots of time that user space has marked as lean.
//
// There a switch out is only noted. If the wait turns out long, or ends outside a lean slot, it is
// told late. Otherwise it goes into the sums of the thread's gap.
#pragma once

#include "tasks.h"

// A wait this long is always told. 0 without a budget.
const volatile u64 long_ns;
// A thread's stacks can be taken as it comes back. Without that they are taken at each switch out.
const volatile bool has_return_hook;

#define SLOTS 128
const volatile u32 slot_bits = 24;
// A slot is lean if its own number is in its place. So if user space stalls, all is recorded.
u64 lean_slots[SLOTS];

// After so long on a CPU, telling that costs nothing to speak of.
#define LONG_RUN_NS 1000000

// What the hooks have taken: in the other slots, and in the lean ones.
u64 spent_ns[2];
// What recorded threads have run in those other slots, by the samples.
u64 ran_in_full_ns;
// What a hook takes before it reads the clock.
#define CALL_NS 70

static __always_inline bool is_in_lean_slot(u64 time)
{
    return lean_slots[time >> slot_bits & (SLOTS - 1)] == time >> slot_bits;
}

// Recording starts ahead of a full slot, so that what ends there is seen from its beginning.
static __always_inline bool is_lean(u64 time)
{
    return long_ns && is_in_lean_slot(time) && is_in_lean_slot(time + long_ns);
}

// No hook takes longer again and again. One that does was interrupted, or its virtual CPU was.
#define LONGEST_USUAL_NS 100000

// Times one run in sixteen.
static __always_inline void count_cost(const u64 *start)
{
    if (*start >> 6 & 15)
        return;

    u64 ns = bpf_ktime_get_ns() - *start + CALL_NS;

    __sync_fetch_and_add(&spent_ns[is_lean(*start) ? 1 : 0],
                         16 * (ns < LONGEST_USUAL_NS ? ns : LONGEST_USUAL_NS));
}

// For the variable that has a hook's time.
#define TIMED __attribute__((cleanup(count_cost), unused))

static __always_inline void send_or_count(void *message, u64 size)
{
    if (!send(own_ring(), message, size))
        __sync_fetch_and_add(&lost_others, 1);
}

// The thread has been on a CPU since its last wait that was left out.
static __always_inline void end_gap(struct thread_state *thread)
{
    struct pacing *it = &thread->pacing;

    if (!long_ns || !it->is_in_gap || !__sync_lock_test_and_set(&it->is_in_gap, 0))
        return;
    it->gap.span_ns = it->back_at - it->gap.header.time;
    // After any switch that names it as the next thread.
    it->gap.header = (struct header){it->back_at + 1, MESSAGE_GAP_END, thread->id};
    send_or_count(&it->gap, sizeof it->gap);
}

// Its first wait for a CPU is no long one, after which it would be followed.
static __always_inline void note_birth(struct thread_state *thread, u64 time)
{
    thread->pacing.left_at = thread->pacing.awake_since = time;
}

// For the current thread, whose next waits belong with what it has just done.
static __always_inline void follow(struct thread_state *thread, u64 time)
{
    end_gap(thread);
    if (long_ns)
        thread->pacing.followed_until = time + long_ns;
}

// It is taken to have dropped a request that it has not answered after so long.
#define ABANDONED_NS 10000000000ULL

static __always_inline bool is_at_slow_request(struct pacing *it, u64 time)
{
    u64 ns = time - it->serving_since;

    return it->serving_since && ns >= long_ns && ns < ABANDONED_NS;
}

// Notes a switch out, and says whether it can be left out.
static __always_inline bool may_hide(struct thread_state *thread, struct sched_message *message)
{
    struct pacing *it = &thread->pacing;
    u64 time = message->header.time;

    if (!long_ns)
        return false;
    it->left_at = time;
    it->was_asleep = message->state != 0;
    if (!is_lean(time) || time < it->followed_until || message->unseen_run_ns ||
        message->state & TASK_DEAD)
        return false;
    if (is_at_slow_request(it, time))
        return false;
    // Their own messages cannot wait.
    if (!has_return_hook && (thread->java.is_java || thread->scheduler))
        return false;
    return message->state ? time - it->awake_since < long_ns : time - it->back_at < LONG_RUN_NS;
}

static __always_inline void hide(struct thread_state *thread, struct sched_message *message)
{
    struct pacing *it = &thread->pacing;

    it->departure.sched = *message;
    it->departure.sched.header.kind = MESSAGE_LATE_SWITCH;
    it->departure.cpu = bpf_get_smp_processor_id();
    if (it->woken_at < it->left_at)
        it->woken_at = message->being_woken ? it->left_at : 0;
    it->is_wakeup_told = false;
    // Its stack is not walked, so anything may happen to its code meanwhile.
    thread->heap.cold_sum = 0;
    // Another CPU that sees the flag reads the departure. It takes the flag by an exchange.
    keep_order(&it->fence);
    it->is_hidden = true;
    message->is_left_out = true;
}

// Says whether a wakeup is to be told.
static __always_inline bool is_wakeup_wanted(struct thread_state *woken, u64 time)
{
    struct pacing *it = &woken->pacing;

    if (!long_ns)
        return true;
    // It may be about to be hidden.
    it->woken_at = time;
    if (!it->is_hidden)
        return !it->is_in_gap || !is_lean(time);
    return it->is_wakeup_told = time - it->left_at >= long_ns || !is_lean(time);
}

static __always_inline void add_to_gap(struct thread_state *thread, u64 time)
{
    struct pacing *it = &thread->pacing;
    u64 ready = it->was_asleep ? it->woken_at ?: time : it->left_at;

    if (!it->is_in_gap) {
        it->gap = (struct gap_message){.header = {it->left_at, MESSAGE_GAP_START, thread->id}};
        send_or_count(&it->gap.header, sizeof it->gap.header);
        it->is_in_gap = true;
    }
    ready = ready < it->left_at ? it->left_at : ready;
    it->gap.blocked_ns += ready - it->left_at;
    it->gap.runnable_ns += time - ready;
    it->gap.voluntary += it->departure.sched.voluntary;
    it->gap.involuntary += !it->departure.sched.voluntary;
}

// Tells all of a hidden wait but its switch out.
static __always_inline void reveal(struct thread_state *thread)
{
    struct pacing *it = &thread->pacing;

    end_gap(thread);
    if (!it->was_asleep || !it->woken_at || it->is_wakeup_told)
        return;

    struct header message = {it->woken_at + 1, MESSAGE_LATE_WAKING, thread->id};

    send_or_count(&message, sizeof message);
}

static __always_inline void tell_departure(struct thread_state *thread)
{
    if (!send(own_ring(), &thread->pacing.departure, sizeof thread->pacing.departure))
        __sync_fetch_and_add(&lost_switches, 1);
}

// No hook saw the current thread return from a hidden wait. Its run time will place that.
__noinline int tell_missed_wait(void)
{
    struct thread_state *thread = recorded(bpf_get_current_task_btf());

    if (thread && __sync_lock_test_and_set(&thread->pacing.is_hidden, 0)) {
        reveal(thread);
        tell_departure(thread);
        thread->thought_absent = true;
    }
    return 0;
}

// Notes a switch in, and says whether it is to be told.
static __always_inline bool is_arrival_wanted(struct thread_state *thread, u64 time)
{
    struct pacing *it = &thread->pacing;

    if (!long_ns)
        return true;

    bool was_hidden = it->is_hidden && __sync_lock_test_and_set(&it->is_hidden, 0);
    bool counts = time - it->left_at >= long_ns || !is_lean(time);
    bool is_wanted = !was_hidden || counts || it->is_wakeup_told;

    if (!is_wanted) {
        add_to_gap(thread, time);
    } else if (was_hidden) {
        reveal(thread);
        it->owes_departure = has_return_hook;
        if (!has_return_hook)
            tell_departure(thread);
    }
    // So that the turn which it is in, or begins, is seen to its end.
    if (counts)
        it->followed_until = time + long_ns;
    if (it->was_asleep)
        it->awake_since = time;
    it->back_at = time;
    return is_wanted;
}
