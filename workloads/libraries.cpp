// libraries LOCK faulty|healthy: requests pass one of C++'s newer locks, or Abseil's or TBB's, and
// `core::culprit` sleeps under it or outside it. The namespace is also that of Rust's runtime.
#include <absl/synchronization/mutex.h>
#include <oneapi/tbb/mutex.h>

#include <atomic>
#include <chrono>
#include <semaphore>
#include <string>
#include <thread>

using namespace std::chrono_literals;

namespace core
{

struct Semaphore {
    std::binary_semaphore free{1};

    void lock()
    {
        free.acquire();
    }
    void unlock()
    {
        free.release();
    }
};

struct Flag {
    std::atomic<int> taken{0};

    void lock()
    {
        while (taken.exchange(1) != 0) {
            taken.wait(1);
        }
    }
    void unlock()
    {
        taken = 0;
        taken.notify_one();
    }
};

struct Abseil {
    absl::Mutex mutex;

    void lock()
    {
        mutex.Lock();
    }
    void unlock()
    {
        mutex.Unlock();
    }
};

template <class Lock> [[gnu::noipa]] void request(Lock *lock)
{
    for (;; std::this_thread::sleep_for(5ms)) {
        lock->lock();
        lock->unlock();
    }
}

template <class Lock> [[gnu::noipa]] void culprit(Lock *lock, bool healthy)
{
    lock->lock();
    std::this_thread::sleep_for(healthy ? 0ms : 100ms);
    lock->unlock();
    __asm__ volatile("");
}

template <class Lock> void run(bool healthy)
{
    static Lock *lock = new Lock;

    for (int i = 0; i < 4; i++) {
        std::thread(request<Lock>, lock).detach();
    }
    for (int round = 0; round < 5; round++) {
        std::this_thread::sleep_for(60ms);
        culprit(lock, healthy);
    }
    std::this_thread::sleep_for(20ms);
}

} // namespace core

int main(int argc, char **argv)
{
    const std::string name = argc > 2 ? argv[1] : "";
    const bool healthy = argc > 2 && std::string(argv[2]) == "healthy";

    if (name == "semaphore") {
        core::run<core::Semaphore>(healthy);
    } else if (name == "atomic") {
        core::run<core::Flag>(healthy);
    } else if (name == "abseil") {
        core::run<core::Abseil>(healthy);
    } else {
        core::run<tbb::mutex>(healthy);
    }
    _Exit(0);
}
