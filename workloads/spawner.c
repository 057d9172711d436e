// spawner FILE: starts threads, children and grandchildren until the input is closed. Each writes
// its id and a time at which it was alive to the file.
#include <fcntl.h>
#include <poll.h>
#include <sys/wait.h>

#include "truth.h"

enum { SPAWNERS = 3 };

static int log_file;

static void *live(void *unused)
{
    char line[80];

    usleep(1000);
    // Not dprintf, whose lock another thread can have held at the fork.
    if (write(log_file, line,
              sprintf(line, "{\"tid\": %d, \"alive_ns\": %ld}\n", gettid(), now_ns())) < 0) {
        abort();
    }
    usleep(1000);
    return unused;
}

static void *spawn(void *unused)
{
    for (struct pollfd input = {.events = POLLIN}; poll(&input, 1, 0) == 0;) {
        pthread_t thread = start(live, NULL);
        pid_t child = fork();

        if (child == 0) {
            fork();
            live(NULL);
            wait(NULL);
            _exit(0);
        }
        waitpid(child, NULL, 0);
        pthread_join(thread, NULL);
    }
    return unused;
}

int main(int argc, char **argv)
{
    pthread_t spawners[SPAWNERS];

    log_file = open(argv[argc - 1], O_WRONLY | O_CREAT | O_APPEND, 0600);
    for (int i = 0; i < SPAWNERS; i++) {
        spawners[i] = start(spawn, NULL);
    }
    dprintf(1, "{}\n");
    for (int i = 0; i < SPAWNERS; i++) {
        pthread_join(spawners[i], NULL);
    }
}
