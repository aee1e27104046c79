// Scratch memory that lasts for one call.
#pragma once

#include <stdlib.h>
#include <string.h>

#include "interface.h"

constexpr Index CACHE_LINE = 64;

constexpr Index round_up(Index count, Index unit) { return (count + unit - 1) / unit * unit; }

template <class T>
void copy(const T* source, Index count, T* target) {
    memcpy(target, source, count * sizeof(T));
}

template <class T>
void fill(T* target, Index count, T value) {
    for (Index i = 0; i < count; i++) target[i] = value;
}

// Hands out zeroed arrays, each on a cache line, and frees them all at the end. There are no
// exceptions, so a kernel takes all that it needs first, and then asks whether that `failed`.
class Arena {
  public:
    Arena() = default;
    Arena(const Arena&) = delete;
    ~Arena() {
        while (last_) {
            Header* block = last_;
            last_ = block->previous;
            free(block);
        }
    }

    bool failed() const { return failed_; }

    template <class T>
    T* zeros(Index count) {
        if (count == 0) return nullptr;
        // Aligned by hand, since glibc seldom reuses the memory of its own aligned blocks.
        Header* block = static_cast<Header*>(calloc(1, CACHE_LINE + count * sizeof(T)));
        failed_ |= !block;
        if (!block) return nullptr;
        block->previous = last_;
        last_ = block;
        char* start = reinterpret_cast<char*>(block);
        return reinterpret_cast<T*>(start + CACHE_LINE - uintptr_t(start) % CACHE_LINE);
    }

    template <class T>
    Matrix<T> matrix(Index height, Index width) {
        return {zeros<T>(height * width), width};
    }

    // Its rows lie an odd number of cache lines apart, so that a column falls in many cache sets.
    Matrix<Real> staggered(Index height, Index width) {
        constexpr Index LINE = CACHE_LINE / sizeof(Real);
        return matrix<Real>(height, (round_up(width, LINE) / LINE | 1) * LINE);
    }

  private:
    struct Header {
        Header* previous;
    };

    Header* last_ = nullptr;
    bool failed_ = false;
};
