// Leaves the CPU in each way that has a name, from a function named after it. It runs on one CPU,
// beside a thread that spins.
#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "truth.h"

#define CAUSE(name, ...)                                                                           \
    FRAME long by_##name(void)                                                                     \
    {                                                                                              \
        long result = (__VA_ARGS__);                                                               \
        NO_TAIL_CALL();                                                                            \
        return result;                                                                             \
    }

static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static pthread_cond_t never = PTHREAD_COND_INITIALIZER;
static int pipe_ends[2], socket_ends[2], file;
static volatile int *missing_page;
static char byte;

static struct timespec *soon(struct timespec *time)
{
    clock_gettime(CLOCK_REALTIME, time);
    time->tv_sec += (time->tv_nsec + 100000000) / 1000000000;
    time->tv_nsec = (time->tv_nsec + 100000000) % 1000000000;
    return time;
}

CAUSE(preempted, spin_us(100000), 0)
CAUSE(yielded, sched_yield())
CAUSE(lock, pthread_mutex_timedlock(&gate, soon(&(struct timespec){0})))
CAUSE(condition, pthread_cond_timedwait(&never, &gate, soon(&(struct timespec){0})))
CAUSE(eventfd, eventfd_read(eventfd(0, 0), &(eventfd_t){0}))
CAUSE(sleep, usleep(20000))
CAUSE(poll, poll(NULL, 0, 20))
CAUSE(pipe, read(pipe_ends[0], &byte, 1))
CAUSE(socket, read(socket_ends[0], &byte, 1))
CAUSE(disk, write(file, &byte, 1) + fsync(file))
CAUSE(page_fault, *missing_page)
CAUSE(child, wait(NULL))
CAUSE(signal, pause())

static void *run(void *function)
{
    ((long (*)(void))function)();
    return NULL;
}

static void *rival(void *unused)
{
    pthread_setname_np(pthread_self(), "rival");
    spin_us(60000000);
    return unused;
}

// A page whose contents never come.
static void map_missing_page(void)
{
    int faults = (int)syscall(SYS_userfaultfd, 0);

    missing_page = mmap(NULL, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API});
    ioctl(faults, UFFDIO_REGISTER,
          &(struct uffdio_register){.range = {(uintptr_t)missing_page, 4096},
                                    .mode = UFFDIO_REGISTER_MODE_MISSING});
}

// The argument is a folder on a disk.
int main(int argc, char **argv)
{
    pin_to_this_cpu();
    file = open(argv[argc - 1], O_WRONLY | O_TMPFILE, 0600);
    if (pipe(pipe_ends) || socketpair(AF_UNIX, SOCK_STREAM, 0, socket_ends)) {
        return 1;
    }
    if (fork() == 0) {
        usleep(100000);
        _exit(0);
    }
    by_child();
    map_missing_page();
    // These never return.
    start(run, by_eventfd);
    start(run, by_pipe);
    start(run, by_socket);
    start(run, by_signal);
    start(run, by_page_fault);
    pthread_mutex_lock(&gate);
    pthread_join(start(run, by_lock), NULL);
    by_condition();
    by_sleep();
    by_poll();
    by_disk();
    start(rival, NULL);
    by_preempted();
    for (int64_t end = now_ns() + 100000000; now_ns() < end;) {
        by_yielded();
    }
}
