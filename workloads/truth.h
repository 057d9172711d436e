// What the workloads share: a clock, and ways to pass time. Each prints its own truth as JSON.
#pragma once

#include <pthread.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

// Keeps a function whole and under its own name.
#define FRAME __attribute__((noipa))

// After a call, keeps it from becoming a jump.
#define NO_TAIL_CALL() __asm__ volatile("")

static inline int64_t now_ns(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static inline void spin_us(int64_t us)
{
    for (int64_t end = now_ns() + us * 1000; now_ns() < end;) {
    }
}

// The same work, however often it is preempted.
static inline void compute_us(int64_t us)
{
    for (int64_t done = 0; done < us; done += 50) {
        spin_us(50);
    }
}

static inline long argument(int argc, char **argv, int index, long otherwise)
{
    return index < argc ? strtol(argv[index], NULL, 10) : otherwise;
}

static inline pthread_t start(void *(*function)(void *), void *data)
{
    pthread_t thread;
    pthread_attr_t attributes;

    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, 256 << 10);
    if (pthread_create(&thread, &attributes, function, data)) {
        abort();
    }
    return thread;
}

static inline void pin_to_this_cpu(void)
{
    cpu_set_t cpus;

    CPU_ZERO(&cpus);
    CPU_SET(sched_getcpu(), &cpus);
    sched_setaffinity(0, sizeof cpus, &cpus);
}
