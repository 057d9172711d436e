// A library for `plugins`. It is built twice, with two names for its inner function.
#include "truth.h"

FRAME void INNER(void)
{
    usleep(300);
    NO_TAIL_CALL();
}

void run_plugin(void)
{
    INNER();
    NO_TAIL_CALL();
}
