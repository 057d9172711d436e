// traps NAME: does one thing that profilers get wrong, and sleeps in `nap` afterwards.
#include <linux/sched.h>
#include <signal.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>

#include "truth.h"

static char *program;

FRAME void nap(void)
{
    usleep(20000);
    NO_TAIL_CALL();
}

static void *exec_again(void *unused)
{
    dprintf(1, "{\"pid\": %d, \"tid\": %d}\n", getpid(), gettid());
    execl(program, program, "nothing", NULL);
    return unused;
}

static void exec_from_thread(void)
{
    pthread_join(start(exec_again, NULL), NULL);
}

static void *outlive(void *unused)
{
    usleep(100000);
    dprintf(1, "{}\n");
    getchar();
    nap();
    return unused;
}

static void leader_exits(void)
{
    start(outlive, NULL);
    pthread_exit(NULL);
}

static void reuse_pid(void)
{
    pid_t pid = 0;

    for (int life = 0; life < 2; life++) {
        struct clone_args wish = {
            .exit_signal = SIGCHLD, .set_tid = life ? (uintptr_t)&pid : 0, .set_tid_size = life};

        pid = (pid_t)syscall(SYS_clone3, &wish, sizeof wish);
        if (pid == 0) {
            for (int naps = 0; naps < 1 + 19 * life; naps++) {
                nap();
            }
            _exit(0);
        }
        wait(NULL);
    }
    dprintf(1, "{\"pid\": %d}\n", pid);
    _exit(0);
}

// The child runs in its parent's memory, and must not take the parent's mappings with it.
static void vfork_and_exec(void)
{
    if (vfork() == 0) {
        execl("/bin/true", "true", NULL);
        _exit(1);
    }
    wait(NULL);
}

static void jit(void)
{
    // push rbp; mov rbp, rsp; call rdi; pop rbp; ret
    static const unsigned char code[] = {0x55, 0x48, 0x89, 0xe5, 0xff, 0xd7, 0x5d, 0xc3};
    void *page =
        mmap(NULL, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    char path[64];

    memcpy(page, code, sizeof code);
    for (int i = 0; i < 50; i++) {
        ((void (*)(void (*)(void)))page)(nap);
    }
    // Only now, as Java does.
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx %zx compiled at run time\n", (uintptr_t)page, sizeof code);
    fclose(map);
    dprintf(1, "{\"map\": \"%s\"}\n", path);
    _exit(0);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*spring)(void);
    } traps[] = {{"exec-from-thread", exec_from_thread},
                 {"leader-exits", leader_exits},
                 {"reuse-pid", reuse_pid},
                 {"vfork", vfork_and_exec},
                 {"jit", jit}};

    program = argv[0];
    for (size_t i = 0; i < sizeof traps / sizeof *traps; i++) {
        if (strcmp(argv[argc - 1], traps[i].name) == 0) {
            traps[i].spring();
        }
    }
    nap();
}
