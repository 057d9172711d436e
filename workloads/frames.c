// Sleeps under each kind of frame that is hard to unwind, often enough to be recognised.
#include <alloca.h>
#include <signal.h>
#include <sys/wait.h>

#include "truth.h"

FRAME void nap(void)
{
    usleep(300);
    NO_TAIL_CALL();
}

FRAME void use(volatile void *memory)
{
    (void)memory;
}

static inline __attribute__((always_inline)) void inlined(void)
{
    nap(); // The inlined call.
}

FRAME void with_inline(void)
{
    inlined();
    NO_TAIL_CALL();
}

FRAME void with_alloca(size_t bytes)
{
    use(alloca(bytes));
    nap();
    NO_TAIL_CALL();
}

// These two bring `nap` to the same depth, over the other's stale return address.
FRAME void small_frame(void)
{
    with_alloca(1024);
    NO_TAIL_CALL();
}

FRAME void large_frame(void)
{
    volatile char padding[512];

    use(padding);
    with_alloca(512);
    NO_TAIL_CALL();
}

FRAME void realigned(size_t bytes)
{
    _Alignas(256) volatile char block[256];

    use(block);
    use(alloca(bytes));
    nap();
    NO_TAIL_CALL();
}

FRAME void untouched_pages(void)
{
    volatile char buffer[60000];

    use(buffer);
    nap();
    NO_TAIL_CALL();
}

FRAME void recurse(int depth)
{
    depth ? recurse(depth - 1) : nap();
    NO_TAIL_CALL();
}

FRAME void on_signal(int number)
{
    (void)number;
    nap();
    NO_TAIL_CALL();
}

FRAME void signalled(void)
{
    raise(SIGUSR1);
    NO_TAIL_CALL();
}

FRAME void vforks(void)
{
    if (vfork() == 0) {
        _exit(0);
    }
    wait(NULL);
    NO_TAIL_CALL();
}

// Its call is its last instruction, so the return address is in the next function.
FRAME __attribute__((noreturn)) void farewell(void)
{
    nap();
    exit(0);
}

FRAME void never_returns(void)
{
    farewell();
}

int main(void)
{
    signal(SIGUSR1, on_signal);
    for (int round = 0; round < 50; round++) {
        with_inline();
        small_frame();
        large_frame();
        realigned(100 + round % 3 * 300);
        untouched_pages();
        recurse(300);
        signalled();
        vforks();
    }
    never_returns();
}
