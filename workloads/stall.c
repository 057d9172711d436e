// stall BEFORE AFTER: threads share a lock briefly. After BEFORE ms one keeps it for 200 ms, once.
#include "truth.h"

static pthread_mutex_t cache_lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void *serve(void *unused)
{
    for (;; usleep(500)) {
        pthread_mutex_lock(&cache_lock);
        spin_us(20);
        pthread_mutex_unlock(&cache_lock);
    }
    return unused;
}

FRAME void flush_cache(void)
{
    pthread_mutex_lock(&cache_lock);
    usleep(200000);
    pthread_mutex_unlock(&cache_lock);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    pthread_t worker;

    for (int i = 0; i < 4; i++) {
        pthread_create(&worker, NULL, serve, NULL);
    }
    usleep(argument(argc, argv, 1, 1000) * 1000);
    flush_cache();
    usleep(argument(argc, argv, 2, 1000) * 1000);
}
