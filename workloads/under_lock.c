// under_lock DEED faulty|healthy [MS]: requests take `front_lock` briefly, and one more thread does
// something slow in `culprit`, under that lock or else outside it. Files go in the current folder.
// Syncing and forking are costs of their own, so a healthy one sleeps instead.
#include <fcntl.h>
#include <semaphore.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "truth.h"

enum { REQUESTS = 24, HOGS = 6 };

pthread_mutex_t front_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t middle_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t back_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_mutex_t job_lock = PTHREAD_MUTEX_INITIALIZER;
pthread_cond_t job_done = PTHREAD_COND_INITIALIZER;

static const char *deed;
static int healthy, file, questions[2], answers[2], jobs;
static sem_t job_posted;

static int is(const char *name)
{
    return strcmp(deed, name) == 0;
}

static void check(int holds)
{
    if (!holds) {
        _exit(1);
    }
}

FRAME void culprit(void)
{
    static _Alignas(4096) char block[4 << 20];

    if (!healthy && (is("fsync") || is("three"))) {
        for (int64_t end = now_ns() + 20000000; now_ns() < end;) {
            check(pwrite(file, block, sizeof block, 0) > 0 && fsync(file) == 0);
        }
    } else if (is("compute") || is("socket") || is("preempted") || is("inversion")) {
        compute_us(20000);
    } else {
        usleep(10000);
    }
    NO_TAIL_CALL();
}

FRAME void *request(void *unused)
{
    for (;; usleep(3000)) {
        pthread_mutex_lock(&front_lock);
        pthread_mutex_unlock(&front_lock);
    }
    return unused;
}

FRAME void ask_server(void)
{
    char byte = 0;

    check(write(questions[1], &byte, 1) == 1 && read(answers[0], &byte, 1) == 1);
}

FRAME void serve(void)
{
    for (char byte; read(questions[0], &byte, 1) == 1;) {
        culprit();
        check(write(answers[1], &byte, 1) == 1);
    }
    _exit(0);
}

FRAME void run_child(void)
{
    if (fork() == 0) {
        culprit();
        _exit(0);
    }
    wait(NULL);
}

FRAME void *do_jobs(void *unused)
{
    while (sem_wait(&job_posted) == 0) {
        culprit();
        pthread_mutex_lock(&job_lock);
        jobs = 0;
        pthread_mutex_unlock(&job_lock);
        pthread_cond_signal(&job_done);
    }
    return unused;
}

FRAME void await_job(void)
{
    pthread_mutex_lock(&job_lock);
    for (jobs = 1, sem_post(&job_posted); jobs;) {
        pthread_cond_wait(&job_done, &job_lock);
    }
    pthread_mutex_unlock(&job_lock);
}

FRAME void pass(pthread_mutex_t *lock)
{
    pthread_mutex_lock(lock);
    pthread_mutex_unlock(lock);
    NO_TAIL_CALL();
}

FRAME void *handle(void *unused)
{
    for (;; usleep(1000)) {
        pthread_mutex_lock(&middle_lock);
        pass(&back_lock);
        pthread_mutex_unlock(&middle_lock);
    }
    return unused;
}

FRAME void *slow_backup(void *unused)
{
    for (;; usleep(1000)) {
        pthread_mutex_lock(&back_lock);
        if (healthy) {
            pthread_mutex_unlock(&back_lock);
        }
        culprit();
        if (!healthy) {
            pthread_mutex_unlock(&back_lock);
        }
    }
    return unused;
}

// The hogs and their victim share the first CPU that is allowed.
static void crowd_in(void)
{
    cpu_set_t cpus;
    int first = 0;

    sched_getaffinity(0, sizeof cpus, &cpus);
    while (!CPU_ISSET(first, &cpus)) {
        first++;
    }
    CPU_ZERO(&cpus);
    CPU_SET(first, &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}

FRAME void *hog(void *unused)
{
    for (crowd_in();;) {
        spin_us(1000);
    }
    return unused;
}

FRAME void *hold(void *unused)
{
    if (is("preempted") || is("inversion")) {
        crowd_in();
        setpriority(PRIO_PROCESS, gettid(), is("inversion") ? 10 : 0);
    }
    for (;; usleep(1000)) {
        int locks = !healthy || is("three");

        if (locks) {
            pthread_mutex_lock(&front_lock);
        }
        if (is("pipe") || is("socket")) {
            ask_server();
            // A server that is asked again at once is never idle, which is a fault of its own.
            if (healthy) {
                usleep(20000);
            }
        } else if (is("child") && !healthy) {
            run_child();
        } else if (is("condition")) {
            await_job();
        } else if (is("three")) {
            pass(&middle_lock);
        } else {
            culprit();
        }
        if (!locks) {
            pthread_mutex_lock(&front_lock);
        }
        pthread_mutex_unlock(&front_lock);
    }
    return unused;
}

int main(int argc, char **argv)
{
    check(argc > 2);
    deed = argv[1];
    healthy = strcmp(argv[2], "healthy") == 0;
    if (is("pipe") || is("socket")) {
        check(is("pipe") ? !pipe(questions) && !pipe(answers)
                         : !socketpair(AF_UNIX, SOCK_STREAM, 0, questions) &&
                               !socketpair(AF_UNIX, SOCK_STREAM, 0, answers));
        if (fork() == 0) {
            close(questions[1]);
            serve();
        }
    } else if (is("fsync") || is("three")) {
        file = open(".", O_TMPFILE | O_WRONLY | O_DIRECT, 0600);
    } else if (is("condition")) {
        sem_init(&job_posted, 0, 0);
        start(do_jobs, NULL);
    }
    if (is("three")) {
        start(slow_backup, NULL);
        start(handle, NULL);
    }
    for (int i = 0; !healthy && i < (is("preempted") ? HOGS : is("inversion")); i++) {
        start(hog, NULL);
    }
    for (int i = 0; i < REQUESTS; i++) {
        start(request, NULL);
    }
    start(hold, NULL);
    // The last hold never ends, so its holder is unknown. An inverted one can last 250 ms.
    usleep(1000 * argument(argc, argv, 3, is("inversion") ? 1500 : 500));
}
