// shared mutex|flock: one slow holder and several quick takers, each a process that maps the lock
// at an address of its own.
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/wait.h>

#include "truth.h"

enum { PROCESSES = 5, ROUNDS = 20, PAGE = 4096 };

static pthread_mutex_t *mutex;
static int file = -1;

static void hold(int microseconds)
{
    file < 0 ? pthread_mutex_lock(mutex) : flock(file, LOCK_EX);
    if (microseconds) {
        usleep(microseconds);
    }
    file < 0 ? pthread_mutex_unlock(mutex) : flock(file, LOCK_UN);
}

FRAME void slow(void)
{
    hold(20000);
    NO_TAIL_CALL();
}

FRAME void quick(void)
{
    hold(0);
    NO_TAIL_CALL();
}

static pthread_mutex_t *map(int memory, int pages)
{
    return mmap(NULL, (size_t)PAGE * pages, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
}

int main(int argc, char **argv)
{
    int memory = memfd_create("lock", 0);
    pthread_mutexattr_t attributes;

    if (ftruncate(memory, PAGE)) {
        return 1;
    }
    pthread_mutexattr_init(&attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(map(memory, 1), &attributes);
    for (int process = 0; process < PROCESSES; process++) {
        if (fork() == 0) {
            mutex = map(memory, 100 * (process + 1));
            file = strcmp(argv[argc - 1], "flock") == 0 ? open(argv[0], O_RDONLY) : -1;
            for (int round = 0; round < ROUNDS; round++, usleep(2000)) {
                process ? quick() : slow();
            }
            _exit(0);
        }
    }
    while (wait(NULL) > 0) {
    }
}
