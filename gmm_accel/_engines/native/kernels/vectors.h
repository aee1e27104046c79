// The vector type, as wide as the registers of the processor that this build is for.
#pragma once

#include <string.h>

#include "interface.h"

// The sanitizers' builds define these, to check other processors' layouts on this one.
#if defined(REGISTER_BYTES) && defined(N_REGISTERS)
#elif defined(__AVX512F__)
#define REGISTER_BYTES 64
#define N_REGISTERS 32
#elif defined(__AVX2__)
#define REGISTER_BYTES 32
#define N_REGISTERS 16
#elif defined(__aarch64__)
#define REGISTER_BYTES 16
#define N_REGISTERS 32
#else
#define REGISTER_BYTES 16
#define N_REGISTERS 16
#endif

// A matrix product keeps HEIGHT × DEPTH sums in registers. It needs DEPTH more for one operand, and
// two for the other. With fewer to spare, compilers move a sum to memory, which halves the speed.
constexpr int HEIGHT = 6, DEPTH = N_REGISTERS / 8;

// For loops of a fixed length and small functions, whose arrays can then live in registers.
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINED __attribute__((always_inline)) inline
// For a stage with a hot loop, which is compiled once and has the registers to itself.
#define STAGE __attribute__((noinline)) static

using Register = Real __attribute__((vector_size(REGISTER_BYTES)));
constexpr Index LANES = REGISTER_BYTES / sizeof(Real);
constexpr Index PACK = DEPTH * LANES;

template <class T>
constexpr T min(T a, T b) {
    return b < a ? b : a;
}

template <class T>
constexpr T max(T a, T b) {
    return b > a ? b : a;
}

// N registers that act as one value, so that each operation keeps N independent chains busy.
// A number converts to one that has it in every lane.
template <int N>
struct Registers {
    Register part[N];

    INLINED Registers(Real value = 0) {
        UNROLLED for (int i = 0; i < N; i++) part[i] = value - Register{};
    }

    INLINED static Registers load(const Real* source) {
        Registers result;
        UNROLLED for (int i = 0; i < N; i++) {
            memcpy(&result.part[i], source + i * LANES, sizeof(Register));
        }
        return result;
    }

    INLINED void store(Real* target) const {
        UNROLLED for (int i = 0; i < N; i++) memcpy(target + i * LANES, &part[i], sizeof(Register));
    }

    // A function of single registers, applied to each of the operands' in turn.
    INLINED static Registers each(auto function, const auto&... operands) {
        Registers result;
        UNROLLED for (int i = 0; i < N; i++) result.part[i] = function(operands.part[i]...);
        return result;
    }

#define ARITHMETIC(op)                                                             \
    INLINED Registers& operator op## = (const Registers& other) {                  \
        UNROLLED for (int i = 0; i < N; i++) part[i] = part[i] op other.part[i];   \
        return *this;                                                              \
    }                                                                              \
    INLINED friend Registers operator op(const Registers& a, const Registers& b) { \
        return Registers(a) op## = b;                                              \
    }
    ARITHMETIC(+)
    ARITHMETIC(-)
    ARITHMETIC(*)
    ARITHMETIC(/)
#undef ARITHMETIC

    // `yes` in the lanes where a > b, and `no` in the others, which include those with a NaN.
    INLINED friend Registers if_greater(const Registers& a, const Registers& b,
                                        const Registers& yes, const Registers& no) {
        Registers result;
        UNROLLED for (int i = 0; i < N; i++) {
            result.part[i] = a.part[i] > b.part[i] ? yes.part[i] : no.part[i];
        }
        return result;
    }

    // Both turn a NaN into the limit.
    INLINED friend Registers at_most(const Registers& a, const Registers& limit) {
        return if_greater(limit, a, a, limit);
    }
    INLINED friend Registers at_least(const Registers& a, const Registers& limit) {
        return if_greater(a, limit, a, limit);
    }

    INLINED friend bool any_greater(const Registers& a, const Registers& b) {
        auto mask = a.part[0] > b.part[0];
        UNROLLED for (int i = 1; i < N; i++) mask |= a.part[i] > b.part[i];
        auto any = mask[0];
        UNROLLED for (int lane = 1; lane < LANES; lane++) any |= mask[lane];
        return any;
    }

    INLINED Register folded() const {
        Register total = part[0];
        UNROLLED for (int i = 1; i < N; i++) total += part[i];
        return total;
    }
};

using Vector = Registers<1>;
using Pack = Registers<DEPTH>;

// Calls `work<size>()`, for a size from 1 to MOST that is known only at run time.
template <int MOST>
INLINED void with_size(Index size, auto work) {
    if (size == MOST) {
        work.template operator()<MOST>();
    } else if constexpr (MOST > 1) {
        with_size<MOST - 1>(size, work);
    }
}

// Calls `work<size>(first)` for groups of at most MOST that cover 0 to `count`. A small last
// group would leave the processor waiting on too few chains, so the last two share their items.
template <int MOST>
INLINED void in_groups(Index count, auto work) {
    for (Index first = 0, size; first < count; first += size) {
        Index left = count - first;
        size = left <= MOST ? left : min<Index>(left / 2 + left % 2, MOST);
        with_size<MOST>(size, [&]<int N>() { work.template operator()<N>(first); });
    }
}
