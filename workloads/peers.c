// peers MODE: a client calls a server in another process, for as long as its input is open. It
// prints the server's pid and port.
//   slow       the server takes 100 ms
//   silent     it never answers
//   nagle      the client sends each request in two writes
//   reply      the server sends each answer in two
//   nodelay    both do, with TCP_NODELAY
//   backlog    the server accepts so late that a handshake is dropped and sent again
#include <netinet/tcp.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>

#include "sockets.h"

static const char *mode;

static int is(const char *name)
{
    return !strcmp(mode, name);
}

static void say(int socket, int in_two)
{
    int at_once = is("nodelay");

    setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &at_once, sizeof at_once);
    send(socket, "headbody", in_two ? 4 : 8, MSG_NOSIGNAL);
    send(socket, "body", in_two ? 4 : 0, MSG_NOSIGNAL);
}

FRAME void look_up(void)
{
    usleep(is("silent") ? 600000000 : is("slow") ? 100000 : 0);
    NO_TAIL_CALL();
}

static void *answer(void *server)
{
    char request[8];

    prctl(PR_SET_NAME, "worker");
    for (;;) {
        usleep(is("backlog") ? 300000 : 0);

        int client = accept(*(int *)server, NULL, NULL);

        while (recv(client, request, sizeof request, MSG_WAITALL) > 0) {
            look_up();
            say(client, is("reply") || is("nodelay"));
        }
        close(client);
    }
    return NULL;
}

FRAME void call(int socket)
{
    char reply[8];

    say(socket, is("nagle") || is("nodelay"));
    recv(socket, reply, sizeof reply, MSG_WAITALL);
    NO_TAIL_CALL();
}

FRAME void reconnect(int port)
{
    close(dial(SOCK_STREAM, port));
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    int server = listener(SOCK_STREAM, 1);
    pid_t child = fork();

    mode = argv[argc - 1];
    if (!child) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        prctl(PR_SET_NAME, "backend");
        pthread_join(start(answer, &server), NULL);
    }

    int port = port_of(server);
    int socket = is("backlog") ? -1 : dial(SOCK_STREAM, port);

    close(server);
    printf("%d %d\n", child, port);
    fflush(stdout);
    while (!poll(&(struct pollfd){0, POLLIN, 0}, 1, 0)) {
        usleep(5000);
        is("backlog") ? reconnect(port) : call(socket);
    }
}
