// A std::mutex in a C++ namespace, held across a sleep.
#include <mutex>
#include <thread>

namespace shop
{

std::mutex till_lock;

template <int Milliseconds> struct Clerk {
    __attribute__((noipa)) static void count_cash()
    {
        const std::lock_guard<std::mutex> guard(till_lock);
        std::this_thread::sleep_for(std::chrono::milliseconds(Milliseconds));
    }
};

} // namespace shop

int main()
{
    auto work = [] {
        for (int round = 0; round < 20; round++) {
            shop::Clerk<5>::count_cash();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        }
    };
    std::thread other(work);
    work();
    other.join();
}
