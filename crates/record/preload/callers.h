// The return addresses of the current call.
//
// The library links its own copy of libgcc's unwinder. The program's copy takes a lock and
// allocates once a JIT has registered tables with it, and the allocator's locks lead here.
#pragma once

#include <stdbool.h>
#include <string.h>
#include <unwind.h>

#include "table.h"

#define THREAD_LOCAL __thread __attribute__((tls_model("initial-exec")))

enum { KNOWN_TRAILS = 8 };

struct trail {
    uint64_t frames[FRAMES];
    // Where each is on the stack, in words from `base`.
    uint32_t slots[FRAMES];
    int count;
    const uint64_t *base;
};

// Unwinding takes microseconds, and a thread makes its locks in few places.
static THREAD_LOCAL struct {
    struct trail trails[KNOWN_TRAILS];
    unsigned next;
} known;

// From glibc 2.35 on. The older way to a module's tables takes the loader's lock.
static int (*find_object)(void *address, void *result);

// NOLINTNEXTLINE(bugprone-reserved-identifier): the linker sends the unwinder's calls here.
int __wrap__dl_find_object(void *address, void *result)
{
    return find_object(address, result);
}

static _Unwind_Reason_Code add_frame(struct _Unwind_Context *context, void *data)
{
    struct trail *trail = data;

    if (trail->count >= 0) {
        const uint64_t *slot = (const uint64_t *)_Unwind_GetCFA(context) - 1;
        uint64_t frame = _Unwind_GetIP(context);

        // A thread's first function has no caller.
        if (!frame) {
            return _URC_END_OF_STACK;
        }
        trail->frames[trail->count] = frame;
        trail->slots[trail->count] = slot - trail->base;
        // As under a signal handler. Such a trail cannot be recognised.
        if (!trail->base || trail->base + trail->slots[trail->count] != slot || *slot != frame) {
            trail->base = NULL;
        }
    }
    return ++trail->count < FRAMES ? _URC_NO_REASON : _URC_END_OF_STACK;
}

// Each address that is right shows that the next one's frame is there.
static inline bool is_current(const struct trail *trail, const uint64_t *base)
{
    bool is_same = trail->base == base;

    for (int index = 0; is_same && index < trail->count; index++) {
        is_same = base[trail->slots[index]] == trail->frames[index];
    }
    return is_same;
}

// Those of the function that this is inlined into; null if they cannot be had. They hold until the
// thread's next call.
static inline __attribute__((always_inline)) const uint64_t *callers(void)
{
    const uint64_t *base = __builtin_frame_address(0);

    for (int index = 0; index < KNOWN_TRAILS; index++) {
        if (is_current(&known.trails[index], base)) {
            return known.trails[index].frames;
        }
    }
    if (!find_object) {
        return NULL;
    }
    struct trail *trail = &known.trails[known.next++ % KNOWN_TRAILS];

    *trail = (struct trail){.count = -1, .base = base};
    _Unwind_Backtrace(add_frame, trail);
    if (trail->count < 2) {
        trail->base = NULL;
        return NULL;
    }
    return trail->frames;
}
