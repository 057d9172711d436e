// Two threads contend under names that are markup, code, escapes and bad UTF-8.
#include <sys/prctl.h>

#include "truth.h"

// The test renames these two symbols likewise.
pthread_mutex_t odd_lock = PTHREAD_MUTEX_INITIALIZER;

FRAME void *odd_function(void *name)
{
    prctl(PR_SET_NAME, name);
    for (int i = 0; i < 30; i++) {
        pthread_mutex_lock(&odd_lock);
        usleep(3000);
        pthread_mutex_unlock(&odd_lock);
        usleep(100);
    }
    return NULL;
}

int main(void)
{
    pthread_t other;

    pthread_create(&other, NULL, odd_function, "</script><b>\"'");
    odd_function("#;\n\033[2J\xff&]]>\r");
    pthread_join(other, NULL);
}
