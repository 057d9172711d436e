// spawner FILE: starts threads, children and grandchildren until the input is closed. Each lives
// a while, and then writes its id and the time to the file.
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>

#include "truth.h"

static int log_file;

static void *live(void *unused)
{
    char line[80];

    usleep(200000);
    // Not dprintf, whose lock another thread can have held at the fork.
    int length = sprintf(line, "{\"tid\": %d, \"alive_ns\": %ld}\n", gettid(), now_ns());
    if (write(log_file, line, length) < 0) {
        abort();
    }
    return unused;
}

int main(int argc, char **argv)
{
    log_file = open(argv[argc - 1], O_WRONLY | O_CREAT | O_APPEND, 0600);
    signal(SIGCHLD, SIG_IGN);
    dprintf(1, "{}\n");
    for (struct pollfd input = {.events = POLLIN}; poll(&input, 1, 1) == 0;) {
        pthread_detach(start(live, NULL));
        if (fork() == 0) {
            fork();
            live(NULL);
            wait(NULL);
            _exit(0);
        }
    }
    wait(NULL);
}
