// A JIT registers unwind tables with libgcc, which sorts them under its own lock at the next throw.
// That allocates, and this program's allocator takes a lock that nobody has seen before.
#include <cstdint>
#include <cstdio>
#include <mutex>

// NOLINTBEGIN(bugprone-reserved-identifier): they are libgcc's and glibc's.
extern "C" void __register_frame(void *tables);
extern "C" void *__libc_malloc(size_t size);
// NOLINTEND(bugprone-reserved-identifier)

extern "C" void *malloc(size_t size) noexcept
{
    std::mutex fresh;
    const std::lock_guard<std::mutex> guard(fresh);

    return __libc_malloc(size);
}

// A common entry without instructions, one function, and the end.
static struct {
    uint32_t common_length = 12, common_id = 0;
    uint8_t version = 1, augmentation = 0, code_unit = 1, data_unit = 0x78, return_column = 16;
    uint8_t padding[3] = {};
    uint32_t length = 20, back_to_common = 20;
    uint64_t start = 0x1000, size = 1;
    uint32_t end = 0;
} tables;

int main()
{
    __register_frame(&tables);
    try {
        throw 1;
    } catch (int) {
        puts("caught");
    }
}
