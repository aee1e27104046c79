// The square root, exponential and logarithm of every lane.
#pragma once

#include "vectors.h"

template <class T>
struct Format;

template <>
struct Format<float> {
    using Unsigned = uint32_t;
    static constexpr int MANTISSA = 23, EXP_TERMS = 7, LOG_TERMS = 5;
};

template <>
struct Format<double> {
    using Unsigned = uint64_t;
    static constexpr int MANTISSA = 52, EXP_TERMS = 13, LOG_TERMS = 10;
};

using Bits = Format<Real>::Unsigned __attribute__((vector_size(REGISTER_BYTES)));
constexpr int MANTISSA = Format<Real>::MANTISSA;
constexpr Real EPSILON = Real(1) / (uint64_t{1} << MANTISSA);
constexpr Real INFINITE = __builtin_inf();
constexpr double LOG_TWO = 0.693147180559945309417;
constexpr double LOG_TWO_PI = 1.837877066409345484;
// Adding this rounds a number to a whole one, which then stands in the lowest bits.
constexpr Real ROUNDER = Real(1.5) / EPSILON;

template <int N>
INLINED Registers<N> sqrt(const Registers<N>& x) {
    auto root = [](Register value) {
        UNROLLED for (int lane = 0; lane < LANES; lane++) {
            value[lane] =
                sizeof(Real) == 4 ? __builtin_sqrtf(value[lane]) : __builtin_sqrt(value[lane]);
        }
        return value;
    };
    return Registers<N>::each(root, x);
}

// exp(x) = 2ⁿ exp(r), by Taylor's series for |r| ≤ ½ log 2. It holds where the result is a normal
// number, and elsewhere gives garbage that the caller must mask.
template <int N>
INLINED Registers<N> exp(const Registers<N>& x) {
    constexpr double COARSE = 355.0 / 512;              // has so few bits that n · COARSE is exact
    constexpr double REST = -2.1219444005469058277e-4;  // log 2 - COARSE
    Registers<N> shifted = x * Real(1 / LOG_TWO) + ROUNDER, n = shifted - ROUNDER;
    Registers<N> r = x - n * Real(COARSE) - n * Real(REST);

    double coefficient = 1;
    UNROLLED for (int i = 2; i < Format<Real>::EXP_TERMS; i++) coefficient /= i;
    Registers<N> series = coefficient;
    UNROLLED for (int i = Format<Real>::EXP_TERMS - 1; i > 0; i--) {
        coefficient *= i;
        series = series * r + Real(coefficient);
    }
    auto times_power = [](Register value, Register power) {
        return Register(Bits(value) + (Bits(power) << MANTISSA));
    };
    return Registers<N>::each(times_power, series, shifted);
}

// log(2ⁿ m) = n log 2 + 2 atanh((m - 1) / (m + 1)), for √½ ≤ m < √2 and a normal x > 0.
template <int N>
INLINED Registers<N> log(const Registers<N>& x) {
    Registers<N> n, m;
    Bits one = Bits(Vector(1).part[0]), lowest = Bits(Vector(0.70710678118654752).part[0]);
    Bits rounder = Bits(Vector(ROUNDER).part[0]);
    UNROLLED for (int i = 0; i < N; i++) {
        Bits exponent = (Bits(x.part[i]) - lowest + one) >> MANTISSA;  // n, plus the format's bias
        m.part[i] = Register(Bits(x.part[i]) + one - (exponent << MANTISSA));
        n.part[i] = Register(rounder + exponent - (one >> MANTISSA)) - ROUNDER;
    }
    Registers<N> s = (m - 1) / (m + 1), square = s * s;
    Registers<N> series = 2.0 / (2 * Format<Real>::LOG_TERMS - 1);
    UNROLLED for (int i = Format<Real>::LOG_TERMS - 1; i > 0; i--) {
        series = series * square + Real(2.0 / (2 * i - 1));
    }
    return n * Real(LOG_TWO) + s * series;
}
