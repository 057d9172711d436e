// naps COUNT MICROSECONDS: sleeps so many times for so long, the tenth time five times as long.
#include "truth.h"

int main(int argc, char **argv)
{
    long count = argument(argc, argv, 1, 20), total = 0, longest = 0;
    for (long i = 0; i < count; i++) {
        long start = now_ns();
        usleep(argument(argc, argv, 2, 1000) * (i == 9 ? 5 : 1));
        long slept = now_ns() - start;
        total += slept;
        longest = slept > longest ? slept : longest;
    }
    close(-1);
    printf("{\"total_ns\": %ld, \"max_ns\": %ld}\n", total, longest);
}
