// SPDX-License-Identifier: MIT OR GPL-2.0-only
// Goroutines, which wait without the kernel. `stacks/src/go/hooks.rs` says where the hook goes.
#pragma once

#include "capture.h"

// The words of a goroutine's record, as `stacks/src/go/sleepers.rs` has them.
#define STACK_START 0
#define STACK_END 1
#define SAVED_STACK_POINTER 7
#define STATE 18
#define RUNNING 2
#define IN_SYSCALL 3
#define BEING_SCANNED 0x1000

static __always_inline bool is_running(u64 state)
{
    return (state & ~BEING_SCANNED) == RUNNING || (state & ~BEING_SCANNED) == IN_SYSCALL;
}

// Go's code keeps the goroutine in r14. Returns the end of its stack, or 0 in any other code, and
// on the runtime's own stack.
static __always_inline u64 read_goroutine(struct pt_regs *regs, struct goroutine_message *message)
{
    u64 stack[2];
    u64 words[3];

    if (bpf_probe_read_user(stack, sizeof stack, (void *)regs->r14) ||
        regs->sp < stack[STACK_START] || regs->sp >= stack[STACK_END] ||
        bpf_probe_read_user(words, sizeof words, (void *)(regs->r14 + STATE * 8ULL)) ||
        !(is_running(words[0]) || is_running(words[1])))
        return 0;
    message->goroutine = regs->r14;
    message->number = is_running(words[0]) ? words[1] : words[2];
    return stack[STACK_END];
}

// What a thread does in the kernel, or is found doing by a sample, it does for its goroutine.
__noinline int tell_goroutine(u32 thread, u64 time)
{
    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(bpf_get_current_task_btf());
    struct goroutine_message message = {.header = {time, MESSAGE_CARRIED, thread}};

    return read_goroutine(regs, &message) && send(own_ring(), &message, sizeof message);
}

static __always_inline u64 read_operand(struct pt_regs *regs, enum operand operand, u32 offset)
{
    switch (operand) {
    case OPERAND_IN_RAX:
        return regs->ax;
    case OPERAND_AT_RAX:
        return user_word(regs->ax);
    case OPERAND_IN_CLOSURE:
        return user_word(user_word(regs->sp) + 8);
    case OPERAND_AROUND_SAVED:
        return user_word(regs->sp) - SAVED_STACK_POINTER * 8ULL;
    default:
        // A wait on a nil channel has nothing to unlock, and has saved no argument.
        return regs->ax ? user_word(regs->sp + offset) : 0;
    }
}

SEC("uprobe")
int on_goroutine(void *ctx)
{
    struct task_struct *task = bpf_get_current_task_btf();
    struct thread_state *thread = recorded(task);
    struct scratch *scratch = own_scratch(CONTEXT_GOROUTINE);

    if (!scratch || !thread || !thread->described || !has_user_side(task, thread))
        return 0;

    struct pt_regs *regs = (struct pt_regs *)bpf_task_pt_regs(task);
    union goroutine_cookie cookie = {.word = bpf_get_attach_cookie(ctx)};
    struct goroutine_message message = {
        .header = {bpf_ktime_get_ns(), MESSAGE_GOROUTINE, thread->id},
        .operand = read_operand(regs, cookie.fields.operand, cookie.fields.offset),
        .hook = cookie.fields.hook,
    };
    u64 stack_end = cookie.fields.wants_stack ? read_goroutine(regs, &message) : 0;

    thread->runs_goroutines = true;
    // The kernel does not keep another task on this CPU from preempting this very program.
    if (stack_end && !__sync_lock_test_and_set(&scratch->is_taken, 1)) {
        struct sched_message sched = {.header = message.header};

        capture_user(CONTEXT_GOROUTINE, task, thread, scratch, regs, stack_end, &sched);
        message.user_leaf = sched.place.user_leaf;
        scratch->is_taken = 0;
    }
    if (!send(own_ring(), &message, sizeof message))
        __sync_fetch_and_add(&lost_others, 1);
    return 0;
}
