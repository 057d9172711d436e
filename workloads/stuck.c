// stuck [IDLERS]: threads that wait until the input is closed, for a mutex, a condition and a
// child. It prints a line once they do.
#include <sys/wait.h>

#include "truth.h"

pthread_mutex_t gate_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t queue_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t queue_ready = PTHREAD_COND_INITIALIZER;

static long idling;

FRAME void *pass_gate(void *unused)
{
    pthread_mutex_lock(&gate_lock);
    pthread_mutex_unlock(&gate_lock);
    return unused;
}

FRAME void *await_work(void *unused)
{
    pthread_mutex_lock(&queue_lock);
    for (idling++;;) {
        pthread_cond_wait(&queue_ready, &queue_lock);
    }
    return unused;
}

FRAME void await_input(void)
{
    char byte;

    while (read(0, &byte, 1) > 0) {
    }
}

int main(int argc, char **argv)
{
    long idlers = argument(argc, argv, 1, 1);

    if (fork() == 0) {
        await_input();
        _exit(0);
    }
    pthread_mutex_lock(&gate_lock);
    pthread_t waiter = start(pass_gate, NULL);
    for (long i = 0; i < idlers; i++) {
        start(await_work, NULL);
    }
    do {
        usleep(200000);
    } while (__atomic_load_n(&idling, __ATOMIC_RELAXED) < idlers);
    dprintf(1, "{\"pid\": %d}\n", getpid());
    wait(NULL);
    pthread_mutex_unlock(&gate_lock);
    pthread_join(waiter, NULL);
}
