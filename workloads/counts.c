// Threads that sleep, yield and spin. Each prints the kernel's count of its switches, and the
// times just before and after it asked.
#include <sched.h>
#include <sys/resource.h>

#include "truth.h"

enum { THREADS = 6 };

static void *work(void *number)
{
    int64_t started = now_ns();
    struct rusage usage;
    struct timespec cpu;

    for (int round = 0; round < 200; round++) {
        switch (*(int *)number % 3) {
        case 0:
            usleep(500);
            break;
        case 1:
            sched_yield();
            break;
        default:
            spin_us(1000);
        }
    }
    int64_t before = now_ns();
    getrusage(RUSAGE_THREAD, &usage);
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &cpu);
    int64_t after = now_ns();
    printf("{\"tid\": %d, \"voluntary\": %ld, \"involuntary\": %ld, \"cpu_ns\": %lld, "
           "\"started_ns\": %ld, \"before_ns\": %ld, \"after_ns\": %ld}\n",
           gettid(), usage.ru_nvcsw, usage.ru_nivcsw, cpu.tv_sec * 1000000000LL + cpu.tv_nsec,
           started, before, after);
    return NULL;
}

int main(void)
{
    pthread_t threads[THREADS];
    int numbers[THREADS];

    for (int i = 0; i < THREADS; i++) {
        numbers[i] = i;
        threads[i] = start(work, &numbers[i]);
    }
    for (int i = 0; i < THREADS; i++) {
        pthread_join(threads[i], NULL);
    }
}
