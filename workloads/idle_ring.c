// Waits a fifth of a second for an io_uring that has one timer.
#include <linux/io_uring.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "truth.h"

int main(void)
{
    struct io_uring_params layout = {0};
    struct __kernel_timespec time = {.tv_nsec = 200000000};
    int ring = (int)syscall(SYS_io_uring_setup, 1, &layout);
    char *queue = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQ_RING);
    struct io_uring_sqe *entry =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, ring, IORING_OFF_SQES);

    if (queue == MAP_FAILED || entry == MAP_FAILED) {
        return 1;
    }
    *entry = (struct io_uring_sqe){.opcode = IORING_OP_TIMEOUT, .addr = (uintptr_t)&time, .len = 1};
    *(unsigned *)(queue + layout.sq_off.tail) = 1;
    return syscall(SYS_io_uring_enter, ring, 1, 1, IORING_ENTER_GETEVENTS, NULL, 0) != 1;
}
