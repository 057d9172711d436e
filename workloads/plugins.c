// plugins LIBRARY...: loads each library in turn, where the last one was, and sleeps in it.
#include <dlfcn.h>

#include "truth.h"

int main(int argc, char **argv)
{
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*run)(void) = library ? dlsym(library, "run_plugin") : NULL;
        int64_t start = now_ns();

        for (int round = 0; run && round < 100; round++) {
            run();
        }
        printf("{\"start_ns\": %ld, \"end_ns\": %ld}\n", start, now_ns());
        if (library) {
            dlclose(library);
        }
    }
}
