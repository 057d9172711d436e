// faults FAULT faulty|healthy: ways to wait badly with the standard library, in `culprit`.
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <future>
#include <mutex>
#include <shared_mutex>
#include <string>
#include <thread>

#include "truth.h"

using namespace std::chrono_literals;
using std::this_thread::sleep_for;

std::mutex front_lock;
std::shared_mutex prices;
std::condition_variable ready;

static bool healthy;
static std::atomic<int> items;

template <typename Body> void repeat(int threads, Body body)
{
    for (int i = 0; i < threads; i++) {
        std::thread([body] {
            for (;;) {
                body();
            }
        }).detach();
    }
}

template <typename Lock, typename Deed> void hold(Lock &lock, Deed deed)
{
    std::unique_lock guard(lock);
    if (healthy) {
        guard.unlock();
    }
    deed();
}

FRAME void sleeping_culprit()
{
    sleep_for(10ms);
    NO_TAIL_CALL();
}

FRAME void computing_culprit()
{
    compute_us(20000);
}

FRAME void herd_culprit()
{
    std::unique_lock guard(front_lock);
    ready.wait(guard, [] { return items > 0; });
    items--;
}

FRAME void yielding_culprit()
{
    while (items == 0) {
        std::this_thread::yield();
    }
    items--;
}

FRAME void announce(bool all)
{
    sleep_for(2ms);
    spin_us(100);
    std::unique_lock guard(front_lock);
    items++;
    guard.unlock();
    all ? ready.notify_all() : ready.notify_one();
}

template <typename Guard, typename Lock> FRAME void request(Lock &lock)
{
    sleep_for(1ms);
    Guard guard(lock);
}

int main(int argc, char **argv) // NOLINT(bugprone-exception-escape): it may well end there
{
    std::string fault = argc > 2 ? argv[1] : "";

    healthy = argc > 2 && std::string(argv[2]) == "healthy";
    if (fault == "sleep" || fault == "future") {
        repeat(8, [] { request<std::lock_guard<std::mutex>>(front_lock); });
        repeat(1, [direct = fault == "sleep"] {
            hold(front_lock, [direct] {
                direct ? sleeping_culprit()
                       : std::async(std::launch::async, sleeping_culprit).get();
            });
            sleep_for(1ms);
        });
    } else if (fault == "compute") {
        repeat(8, [] { request<std::shared_lock<std::shared_mutex>>(prices); });
        repeat(1, [] {
            hold(prices, computing_culprit);
            sleep_for(1ms);
        });
    } else if (fault == "herd") {
        repeat(32, herd_culprit);
        repeat(1, [] { announce(!healthy); });
    } else if (fault == "yield") {
        repeat(1, healthy ? herd_culprit : yielding_culprit);
        repeat(1, [] { announce(false); });
    } else {
        return 2;
    }
    sleep_for(500ms);
    _exit(0);
}
