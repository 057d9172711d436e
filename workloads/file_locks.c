// file_locks flock|posix|ofd MODE: a child holds a lock on `ledger.lock` that its parent wants.
//   block   the parent blocks on it, five times
//   try     it tries, sleeps and tries again
//   long    it blocks once, for long enough that holdup looks for the holder
//   exit    the child releases it by exiting
//   keep    it never does. This prints the child's pid and waits, as does the next.
//   cross   each has one lock, and wants the other's
//   skip    the parent tries once, and then sleeps for reasons of its own
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "truth.h"

static const char *style, *mode;
// Rounds of trying in which the machine stood still. Nothing tells that from work between tries.
static int stalls;

static int is(const char *name)
{
    return !strcmp(mode, name);
}

static inline __attribute__((always_inline)) int set(int file, short type, int blocks)
{
    struct flock range = {.l_type = type, .l_start = 10, .l_len = 5};

    if (!strcmp(style, "flock")) {
        return flock(file, (type == F_UNLCK ? LOCK_UN : LOCK_EX) | (blocks ? 0 : LOCK_NB));
    }
    if (!strcmp(style, "ofd")) {
        return fcntl(file, blocks ? F_OFD_SETLKW : F_OFD_SETLK, &range);
    }
    return fcntl(file, blocks ? F_SETLKW : F_SETLK, &range);
}

static int open_lock(const char *name)
{
    return open(name, O_RDWR | O_CREAT, 0600);
}

// Each goes on once the other has come this far.
static void meet(const int *to, const int *from)
{
    char byte = 0;

    if (write(to[1], &byte, 1) != 1 || read(from[0], &byte, 1) != 1) {
        errx(1, "the other process is gone");
    }
}

FRAME void upload(void)
{
    usleep(is("keep") ? 600000000 : is("long") ? 900000 : 200000);
    NO_TAIL_CALL();
}

FRAME void compact(int file, const int *to, const int *from)
{
    set(file, F_WRLCK, 1);
    meet(to, from);
    if (is("cross")) {
        set(open_lock("index.lock"), F_WRLCK, 1);
    }
    upload();
    if (is("exit")) {
        _exit(0);
    }
    set(file, F_UNLCK, 1);
    NO_TAIL_CALL();
}

FRAME int64_t post(int file)
{
    int64_t before = now_ns();
    int64_t round_start = before;

    while (set(file, F_WRLCK, !is("try") && !is("skip"))) {
        usleep(is("skip") ? 250000 : 10000);
        if (is("skip")) {
            return 0;
        }
        stalls += now_ns() - round_start > 12000000;
        round_start = now_ns();
    }
    before = now_ns() - before;
    set(file, F_UNLCK, 1);
    return before;
}

int main(int argc, char **argv)
{
    int down[2];
    int up[2];
    int64_t wait_ns = 0;

    if (argc != 3 || pipe(down) || pipe(up)) {
        errx(2, "usage: file_locks STYLE MODE");
    }
    style = argv[1];
    mode = argv[2];
    for (int round = is("skip") || is("long") ? 4 : 0; round < 5; round++) {
        pid_t child = fork();
        int file = open_lock("ledger.lock");

        if (!child) {
            prctl(PR_SET_PDEATHSIG, SIGKILL);
            prctl(PR_SET_NAME, "compactor");
            compact(file, up, down);
            _exit(0);
        }
        if (is("cross")) {
            set(open_lock("index.lock"), F_WRLCK, 1);
        }
        meet(down, up);
        if (is("keep") || is("cross")) {
            printf("%d\n", child);
            fflush(stdout);
        }
        wait_ns += post(file);
        waitpid(child, NULL, 0);
        close(file);
    }
    printf("{\"wait_ns\": %ld, \"stalls\": %d}\n", wait_ns, stalls);
}
