// Runs `true` 20 times. Each time it sleeps in `clone`, until the child has begun its program.
#include <spawn.h>
#include <sys/wait.h>

#include "truth.h"

FRAME void launch(void)
{
    pid_t child;

    if (posix_spawnp(&child, "true", NULL, NULL, (char *[]){"true", NULL}, environ)) {
        abort();
    }
    waitpid(child, NULL, 0);
}

int main(void)
{
    for (int i = 0; i < 20; i++) {
        launch();
    }
}
