// Three locks in turn at one address. The last is made as C++ makes one, without a call. Then a
// child of fork makes and frees a great many that nobody contends for.
#include <sys/wait.h>

#include "truth.h"

enum { CHURN = 50000 };

static pthread_mutex_t *mutex;

FRAME void *session(void *unused)
{
    pthread_mutex_lock(mutex);
    usleep(20000);
    pthread_mutex_unlock(mutex);
    return unused;
}

FRAME void *request(void *unused)
{
    pthread_mutex_lock(mutex);
    usleep(10000);
    pthread_mutex_unlock(mutex);
    return unused;
}

FRAME void run(void *(*work)(void *), int count)
{
    pthread_t threads[8];

    for (int i = 0; i < count; i++) {
        threads[i] = start(work, NULL);
    }
    for (int i = 0; i < count; i++) {
        pthread_join(threads[i], NULL);
    }
    pthread_mutex_destroy(mutex);
}

FRAME void first_life(void)
{
    pthread_mutex_init(mutex, NULL);
    run(session, 2);
}

FRAME void second_life(void)
{
    pthread_mutex_init(mutex, NULL);
    run(session, 3);
}

FRAME void churn(void)
{
    for (int i = 0; i < CHURN; i++) {
        pthread_mutex_init(mutex, NULL);
        pthread_mutex_lock(mutex);
        pthread_mutex_unlock(mutex);
    }
}

int main(void)
{
    mutex = malloc(sizeof(pthread_mutex_t));
    first_life();
    second_life();
    *mutex = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    run(request, 4);
    if (fork() == 0) {
        churn();
        _exit(0);
    }
    wait(NULL);
}
