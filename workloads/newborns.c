// Starts thousands of threads at once, so that some are interrupted at their first instruction.
#include "truth.h"

static void *nothing(void *unused)
{
    return unused;
}

static void *parent(void *unused)
{
    for (int i = 0; i < 10000; i++) {
        pthread_t child;
        pthread_create(&child, NULL, nothing, NULL);
        pthread_join(child, NULL);
    }
    return unused;
}

int main(void)
{
    pthread_t parents[6];
    for (int i = 0; i < 6; i++)
        pthread_create(&parents[i], NULL, parent, NULL);
    for (int i = 0; i < 6; i++)
        pthread_join(parents[i], NULL);
}
