// Starts a hundred programs that each live about two milliseconds.
#include <sys/wait.h>

#include "truth.h"

FRAME void brief_nap(void)
{
    usleep(1000);
    NO_TAIL_CALL();
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        brief_nap();
        return 0;
    }
    for (int i = 0; i < 100; i++) {
        if (fork() == 0) {
            execl(argv[0], argv[0], "child", NULL);
            _exit(1);
        }
        wait(NULL);
    }
}
