// The table in which a process counts its locks. `src/hold_table.rs` reads the same layout.
#pragma once

#include <stdint.h>

enum { BUCKET_BITS = 18, MAX_ENTRIES = 1 << 19, FRAMES = 7, SPIN_HOLDERS = 4 };

enum kind { MUTEX, RWLOCK, SPINLOCK };

struct totals {
    uint64_t acquisitions;
    // Attempts that found it taken, and those of them that never got it.
    uint64_t contended;
    uint64_t given_up;
    uint64_t hold_ns;
    uint64_t max_hold_ns;
};

// One lock, or several at one address of which only the last can have been contended.
struct entry {
    uint64_t address;
    // The next entry in the bucket; 0 for none.
    uint32_t next;
    uint32_t kind;
    uint64_t born;
    // When another took its place; 0 until then.
    uint64_t died;
    uint64_t lives;
    // These three belong to the thread that holds the lock.
    uint64_t held_since;
    uint64_t held_at;
    uint32_t depth;
    uint32_t spinners;
    struct totals exclusive;
    struct totals shared;
    // Return addresses, innermost first.
    uint64_t init_site[FRAMES];
    uint64_t first_use[FRAMES];
    struct {
        uint64_t site;
        uint64_t weight;
    } holders[SPIN_HOLDERS];
};

struct table {
    uint64_t created;
    // Entry 0 is not used.
    uint64_t last_entry;
    // Calls that found the table full.
    uint64_t uncounted;
    uint64_t unused[5];
    uint32_t buckets[1 << BUCKET_BITS];
    struct entry entries[MAX_ENTRIES];
};

static inline uint32_t bucket_of(uint64_t address)
{
    return address * 0x9e3779b97f4a7c15ULL >> (64 - BUCKET_BITS);
}
