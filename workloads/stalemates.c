// stalemates MODE: hangs without a lock of its own making, and prints a line first.
//   unread     waits for a child that has filled a pipe to it
//   threaded   the same, beside a thread that could yet read it
//   alarm      the same, with a handler for a timeout
//   unclosed   waits for a child that waits for the end of a pipe from it
//   ownend     waits for a child that waits for the end of a pipe that only it can write to
//   unsignal   waits for a condition after its only other thread has ended
//   fork       a child wants a mutex that another thread had at the fork
//   idle       is healthy: it waits for a child that reads the standard input
//   selfpipe   is healthy too: it reads what its signal handler will write
#include <err.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "truth.h"

pthread_mutex_t log_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t job_done = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t locked;
static const char *mode;
static int ends[2];

static int is(const char *name)
{
    return !strcmp(mode, name);
}

static void on_signal(int number)
{
    if (write(ends[1], &number, 1) < 0) {
        _exit(1);
    }
}

static void *helper(void *unused)
{
    if (is("fork")) {
        pthread_mutex_lock(&log_lock);
    }
    pthread_barrier_wait(&locked);
    while (!is("unsignal")) {
        usleep(100000);
    }
    return unused;
}

FRAME void tool(void)
{
    static char page[4096];

    if (is("fork")) {
        pthread_mutex_lock(&log_lock);
    } else if (is("unclosed") || is("ownend") || is("idle") || is("selfpipe")) {
        while (read(is("idle") ? 0 : ends[0], page, sizeof page) > 0) {
        }
    } else {
        while (write(ends[1], page, sizeof page) > 0) {
        }
    }
    NO_TAIL_CALL();
}

FRAME void run_tool(void)
{
    pid_t child = fork();

    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_NAME, "tool");
        signal(SIGUSR1, SIG_DFL);
        if (!is("ownend")) {
            close(ends[is("unclosed")]);
        }
        tool();
        _exit(0);
    }
    if (is("ownend")) {
        close(ends[1]);
    }
    waitpid(child, NULL, 0);
    NO_TAIL_CALL();
}

FRAME void await_job(void)
{
    pthread_mutex_lock(&log_lock);
    pthread_cond_wait(&job_done, &log_lock);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    if (argc != 2 || pipe(ends)) {
        errx(2, "usage: stalemates MODE");
    }
    mode = argv[1];
    signal(is("alarm") ? SIGALRM : SIGUSR1, on_signal);
    pthread_barrier_init(&locked, NULL, 2);
    if (is("threaded") || is("unsignal") || is("fork")) {
        start(helper, NULL);
        pthread_barrier_wait(&locked);
    }
    puts("ready");
    fflush(stdout);
    is("unsignal") ? await_job() : is("selfpipe") ? tool() : run_tool();
}
