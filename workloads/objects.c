// objects MODE FOLDER: sleeps on files, sockets and pipes. FOLDER must be on a disk.
//   each    once on each kind, from a function of its own, and prints what that is called
//   races   while another thread puts a decoy at the same descriptor
//   many    on 40 files from one place
#include <fcntl.h>
#include <poll.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <sys/wait.h>

#include "sockets.h"

#define TELL(function, format, ...) printf("{\"%s\": \"" format "\"}\n", #function, __VA_ARGS__)

static const char *folder;

static long sleeps(void)
{
    struct rusage usage;

    getrusage(RUSAGE_THREAD, &usage);
    return usage.ru_nvcsw;
}

// A virtual disk can answer before the thread has fallen asleep.
static inline __attribute__((always_inline)) void write_out(int file)
{
    long enough = sleeps() + 3;

    for (int round = 0; round < 100 && sleeps() < enough; round++) {
        if (write(file, "data", 4) < 0 || fsync(file)) {
            err(1, "write");
        }
    }
}

// It ends at a timeout, so that it needs nobody at the other end.
static inline __attribute__((always_inline)) void receive(int socket)
{
    char byte;

    setsockopt(socket, SOL_SOCKET, SO_RCVTIMEO, &(struct timeval){.tv_usec = 50000},
               sizeof(struct timeval));
    recv(socket, &byte, 1, 0);
    NO_TAIL_CALL();
}

static inline __attribute__((always_inline)) void look(int descriptor)
{
    poll(&(struct pollfd){descriptor, POLLIN, 0}, 1, 50);
    NO_TAIL_CALL();
}

#define SITE(name, how)                                                                            \
    FRAME void name(int descriptor)                                                                \
    {                                                                                              \
        how(descriptor);                                                                           \
    }
SITE(first, write_out)
SITE(renamed, write_out)
SITE(moved, write_out)
SITE(deleted, write_out)
SITE(reused, write_out)
SITE(jailed, write_out)
SITE(crowd, write_out)
SITE(tcp, receive)
SITE(tcp6, receive)
SITE(udp, receive)
SITE(accepted, receive)
SITE(local, receive)
SITE(abstract, receive)
SITE(polled, look)
SITE(fifo, look)
SITE(piped, look)

static int create(const char *name)
{
    return open(name, O_RDWR | O_CREAT | O_TRUNC, 0600);
}

// Several times, since the page can arrive before a thread that is preempted has fallen asleep.
FRAME void faulted(int file)
{
    for (int round = 0; round < 10; round++) {
        posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED);

        char *page = mmap(NULL, 4096, PROT_READ, MAP_SHARED, file, 0);

        (void)*(volatile char *)page;
        munmap(page, 4096);
    }
}

FRAME void parent(pid_t child)
{
    waitpid(child, NULL, 0);
    NO_TAIL_CALL();
}

static void each_file(void)
{
    mkdir("a", 0700);

    int file = create("a/one\033[2J");

    first(file);
    TELL(first, "%s/a/one\\u001b[2J", folder);
    rename("a/one\033[2J", "a/two");
    renamed(file);
    TELL(renamed, "%s/a/two", folder);
    rename("a", "b");
    moved(file);
    TELL(moved, "%s/b/two", folder);
    unlink("b/two");
    deleted(file);
    TELL(deleted, "%s/b/two (deleted)", folder);
    close(file);
    file = create("b/three");
    reused(file);
    TELL(reused, "%s/b/three", folder);
    faulted(file);
    TELL(faulted, "%s/b/three", folder);

    pid_t child = fork();

    if (!child) {
        if (!chroot("b")) {
            jailed(file);
        }
        usleep(50000);
        _exit(0);
    }
    parent(child);
    TELL(jailed, "%s", "/three");
    TELL(parent, "objects (%d)", child);
}

static int dial_unix(const char *name, size_t length)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int server = socket(AF_UNIX, SOCK_STREAM, 0);
    int client = socket(AF_UNIX, SOCK_STREAM, 0);

    memcpy(address.sun_path, name, length);
    length += sizeof address.sun_family;
    if (bind(server, (void *)&address, length) || listen(server, 1) ||
        connect(client, (void *)&address, length)) {
        err(1, "unix");
    }
    return client;
}

static void each_socket(void)
{
    int server = listener(SOCK_STREAM, 4);
    int client = dial(SOCK_STREAM, port_of(server));
    int datagrams = listener(SOCK_DGRAM, 0);
    char name[32];

    tcp(client);
    TELL(tcp, "127.0.0.1:%d", port_of(server));
    polled(client);
    TELL(polled, "127.0.0.1:%d", port_of(server));
    accepted(accept(server, NULL, NULL));
    TELL(accepted, "127.0.0.1:%d, a client of 127.0.0.1:%d", port_of(client), port_of(server));
    close(client);
    udp(dial(SOCK_DGRAM, port_of(datagrams)));
    TELL(udp, "127.0.0.1:%d (UDP)", port_of(datagrams));
    local(dial_unix("db.sock", 8));
    TELL(local, "%s", "db.sock");
    abstract(dial_unix(name, snprintf(name, sizeof name, "%cobjects%d", 0, getpid())));
    TELL(abstract, "@objects%d", getpid());

    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};

    server = socket(AF_INET6, SOCK_STREAM, 0);
    client = socket(AF_INET6, SOCK_STREAM, 0);
    if (bind(server, (void *)&address, sizeof address) || listen(server, 1)) {
        err(1, "IPv6");
    }
    address.sin6_port = htons(port_of(server));
    if (!connect(client, (void *)&address, sizeof address)) {
        tcp6(client);
    }
    TELL(tcp6, "[::1]:%d", port_of(server));
}

static void each_pipe(void)
{
    int ends[2];
    struct stat facts;

    if (pipe(ends) || fstat(ends[0], &facts) || mkfifo("queue", 0600)) {
        err(1, "pipe");
    }
    piped(ends[0]);
    TELL(piped, "pipe:[%lu]", facts.st_ino);
    fifo(open("queue", O_RDWR));
    TELL(fifo, "%s/queue", folder);
}

// Calls on a decoy never sleep: the file is in memory, and the socket does not block.
static struct swap {
    int real, decoy, shared;
} swaps[2];
static atomic_bool done;

static void *swapper(void *sender)
{
    for (int round = 0; !done; round++) {
        for (struct swap *it = swaps; it < swaps + 2; it++) {
            dup2(round % 2 ? it->real : it->decoy, it->shared);
        }
        // Less than the reader wants, so that it falls asleep again in the same call.
        send(*(int *)sender, "x", round % 16 == 0, MSG_DONTWAIT);
        spin_us(5);
    }
    shutdown(*(int *)sender, SHUT_RDWR);
    return NULL;
}

// Returns how often it slept on the socket.
FRAME long raced(void)
{
    char bytes[8];
    char backlog[4096];

    // What was sent during the last write would spare it the sleep.
    recv(swaps[1].real, backlog, sizeof backlog, MSG_DONTWAIT);

    long before = sleeps();

    recv(swaps[1].shared, bytes, sizeof bytes, MSG_WAITALL);

    long slept = sleeps() - before;

    write_out(swaps[0].shared);
    return slept;
}

static void races(void)
{
    int server = listener(SOCK_STREAM, 4);
    int other = listener(SOCK_STREAM, 4);

    swaps[0] = (struct swap){create("real"), memfd_create("decoy", 0), 100};
    swaps[1] =
        (struct swap){dial(SOCK_STREAM, port_of(server)), dial(SOCK_STREAM, port_of(other)), 101};
    fcntl(swaps[1].decoy, F_SETFL, O_NONBLOCK);
    dup2(swaps[0].real, swaps[0].shared);
    dup2(swaps[1].real, swaps[1].shared);

    int sender = accept(server, NULL, NULL);
    pthread_t thread = start(swapper, &sender);

    int64_t end = now_ns() + 1500000000;

    // With so many sleeps some find the real socket at the descriptor, and some the decoy.
    for (long slept = 0; now_ns() < end || slept < 100;) {
        slept += raced();
    }
    done = 1;
    pthread_join(thread, NULL);
    TELL(file, "%s/real", folder);
    TELL(socket, "127.0.0.1:%d", port_of(server));
}

static void *idle(void *unused)
{
    pause();
    return unused;
}

int main(int argc, char **argv)
{
    static char home[4096];

    folder = argv[2];
    if (argc < 3 || !getcwd(home, sizeof home) || chdir(folder)) {
        errx(2, "usage: objects each|races|many FOLDER [threads]");
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    if (argc > 3) {
        start(idle, NULL);
    }
    if (!strcmp(argv[1], "races")) {
        races();
    } else if (!strcmp(argv[1], "many")) {
        for (int i = 0; i < 40; i++) {
            char name[16];

            snprintf(name, sizeof name, "part%d", i);
            crowd(create(name));
        }
    } else {
        each_file();
        // Not every file system has sockets and FIFOs.
        folder = home;
        if (chdir(folder)) {
            err(1, "chdir");
        }
        unlink("db.sock");
        unlink("queue");
        each_socket();
        each_pipe();
    }
}
