// relay semaphore|pipe|tcp|connections ROUNDS: two threads take turns on one CPU. The last has a
// new connection, from a new address, for each round.
#include <semaphore.h>
#include <string.h>
#include <sys/resource.h>

#include "sockets.h"

static sem_t turns[2];
// For each side: where it reads and writes.
static int ends[2][2];
static int server;
static long rounds;
static enum { SEMAPHORE, DESCRIPTOR, CONNECTIONS } way;

static void give(long side)
{
    if (way == SEMAPHORE ? sem_post(&turns[!side]) : write(ends[side][1], "", 1) != 1) {
        err(1, "give");
    }
}

static void take(long side)
{
    char byte;

    if (way == SEMAPHORE ? sem_wait(&turns[side]) : read(ends[side][0], &byte, 1) < 0) {
        err(1, "take");
    }
}

static void *answer(void *unused)
{
    for (long round = 0; round < rounds; round++) {
        if (way == CONNECTIONS) {
            ends[1][0] = ends[1][1] = accept(server, NULL, NULL);
            give(1);
            // Until the reset that closes it.
            recv(ends[1][0], &unused, 1, 0);
            close(ends[1][0]);
        } else {
            take(1);
            give(1);
        }
    }
    return NULL;
}

static void visit(long round, int port)
{
    struct sockaddr_in from = loopback(0);
    struct sockaddr_in to = loopback(port);

    from.sin_addr.s_addr = htonl(INADDR_LOOPBACK + round);
    ends[0][0] = socket(AF_INET, SOCK_STREAM, 0);
    setsockopt(ends[0][0], SOL_SOCKET, SO_LINGER, &(struct linger){1, 0}, sizeof(struct linger));
    if (bind(ends[0][0], (void *)&from, sizeof from) ||
        connect(ends[0][0], (void *)&to, sizeof to)) {
        err(1, "connect");
    }
    take(0);
    sched_yield();
    close(ends[0][0]);
}

int main(int argc, char **argv)
{
    const char *name = argc > 1 ? argv[1] : "";
    int pipes[2][2];
    struct rusage usage;

    rounds = argument(argc, argv, 2, 100000);
    way = !strcmp(name, "semaphore")     ? SEMAPHORE
          : !strcmp(name, "connections") ? CONNECTIONS
                                         : DESCRIPTOR;
    server = listener(SOCK_STREAM, 16);
    pin_to_this_cpu();
    sem_init(&turns[0], 0, 0);
    sem_init(&turns[1], 0, 0);
    if (!strcmp(name, "tcp")) {
        ends[0][0] = ends[0][1] = dial(SOCK_STREAM, port_of(server));
        ends[1][0] = ends[1][1] = accept(server, NULL, NULL);
    } else if (!pipe(pipes[0]) && !pipe(pipes[1])) {
        for (int side = 0; side < 2; side++) {
            ends[side][0] = pipes[side][0];
            ends[side][1] = pipes[!side][1];
        }
    }

    int port = port_of(server);
    int64_t before = now_ns();
    pthread_t other = start(answer, NULL);

    for (long round = 0; round < rounds; round++) {
        if (way == CONNECTIONS) {
            visit(round, port);
        } else {
            give(0);
            take(0);
        }
    }
    pthread_join(other, NULL);
    getrusage(RUSAGE_SELF, &usage);
    printf("{\"elapsed_ns\": %ld, \"switches\": %ld}\n", now_ns() - before,
           usage.ru_nvcsw + usage.ru_nivcsw);
}
