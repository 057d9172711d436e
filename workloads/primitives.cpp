// primitives mutex|read|write: one slow holder and two quick takers of a C++ lock.
#include <array>
#include <atomic>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

#include "truth.h"

struct Shelf {
    long items = 0;
    std::mutex guard;
};

namespace store
{
std::array<Shelf, 4> shelves;
std::shared_mutex prices;
} // namespace store

static std::atomic<bool> done;
static std::atomic<long long> wait_ns, acquisitions;

template <typename Guard, typename Lock> FRAME void slow(Lock &lock)
{
    Guard guard(lock);
    acquisitions++;
    usleep(20000);
}

template <typename Guard, typename Lock> FRAME void quick(Lock &lock)
{
    int64_t before = now_ns();
    Guard guard(lock);
    wait_ns += now_ns() - before;
    acquisitions++;
}

template <typename Slow, typename Quick, typename Lock> void contend(Lock &lock)
{
    auto take = [&] {
        for (; !done; usleep(1000)) {
            quick<Quick>(lock);
        }
    };
    std::thread first(take), second(take);

    for (int round = 0; round < 14; round++, usleep(2000)) {
        slow<Slow>(lock);
    }
    done = true;
    first.join();
    second.join();
}

int main(int argc, char **argv)
{
    using Reader = std::shared_lock<std::shared_mutex>;
    using Writer = std::lock_guard<std::shared_mutex>;
    std::string kind = argv[argc - 1];

    if (kind == "read") {
        contend<Writer, Reader>(store::prices);
    } else if (kind == "write") {
        contend<Reader, Writer>(store::prices);
    } else {
        contend<std::lock_guard<std::mutex>, std::unique_lock<std::mutex>>(store::shelves[2].guard);
    }
    printf("{\"wait_ns\": %lld, \"acquisitions\": %lld}\n", wait_ns.load(), acquisitions.load());
}
