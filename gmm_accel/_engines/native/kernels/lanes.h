// Moving values between lanes: transposing, and adding registers to float64 sums.
#pragma once

#include "vectors.h"

using Four = Real __attribute__((vector_size(4 * sizeof(Real))));

INLINED void transpose(Four (&rows)[4]) {
    Four a = __builtin_shufflevector(rows[0], rows[1], 0, 4, 1, 5);
    Four b = __builtin_shufflevector(rows[0], rows[1], 2, 6, 3, 7);
    Four c = __builtin_shufflevector(rows[2], rows[3], 0, 4, 1, 5);
    Four d = __builtin_shufflevector(rows[2], rows[3], 2, 6, 3, 7);
    rows[0] = __builtin_shufflevector(a, c, 0, 1, 4, 5);
    rows[1] = __builtin_shufflevector(a, c, 2, 3, 6, 7);
    rows[2] = __builtin_shufflevector(b, d, 0, 1, 4, 5);
    rows[3] = __builtin_shufflevector(b, d, 2, 3, 6, 7);
}

// Transposes adjacent rows of under four values, LANES rows at a time. With the width known, the
// compiler turns the inner loops into shuffles of whole registers.
template <int WIDTH>
INLINED void transpose_narrow(const Real* source, Index height, Matrix<Real> target) {
    constexpr Index ROWS_AHEAD = 512;
    for (Index i = 0; i < height; i += LANES) {
        Real rows[LANES][WIDTH], column[LANES];
        memcpy(rows, source + i * WIDTH, sizeof(rows));
        UNROLLED for (int j = 0; j < WIDTH; j++) {
            __builtin_prefetch(source + (i + ROWS_AHEAD) * WIDTH + j * LANES);
            UNROLLED for (int r = 0; r < LANES; r++) column[r] = rows[r][j];
            memcpy(target[j] + i, column, sizeof(column));
        }
    }
}

// Transposes any rows, four at a time.
INLINED void transpose_wide(Matrix<const Real> source, Index height, Index width,
                            Matrix<Real> target) {
    constexpr Index ROWS_AHEAD = 32;
    Index whole_width = width - width % 4;
    for (Index i = 0; i < height; i += 4) {
        for (Index j = 0; j < whole_width; j += 4) {
            // Users' rows come from main memory, and the processor alone asks for them too late.
            __builtin_prefetch(source[i + ROWS_AHEAD + j / 4 % 4] + j, 0, 2);
            Four block[4];
            UNROLLED for (int r = 0; r < 4; r++) memcpy(&block[r], source[i + r] + j, sizeof(Four));
            transpose(block);
            UNROLLED for (int r = 0; r < 4; r++) memcpy(target[j + r] + i, &block[r], sizeof(Four));
        }
    }
    for (Index j = whole_width; j < width; j++) {
        for (Index i = 0; i < height; i++) target[j][i] = source[i][j];
    }
}

// Sets target[j][i] = source[i][j], for a source of this height and width.
STAGE void transpose(Matrix<const Real> source, Index height, Index width, Matrix<Real> target) {
    bool is_narrow = width < 4 && source.pitch == width;
    Index whole = height - height % (is_narrow ? LANES : 4);
    if (is_narrow) {
        with_size<3>(width, [&]<int N>() { transpose_narrow<N>(source.data, whole, target); });
    } else {
        transpose_wide(source, whole, width, target);
    }
    for (Index i = whole; i < height; i++) {
        for (Index j = 0; j < width; j++) target[j][i] = source[i][j];
    }
}

// Folds a register onto four lanes that have the same sum.
INLINED void fold(const Register& value, Four& total) {
    constexpr Index COUNT = (LANES + 3) / 4;
    Four pieces[COUNT] = {};
    memcpy(pieces, &value, sizeof(value));
    total = pieces[0];
    UNROLLED for (int i = 1; i < COUNT; i++) total += pieces[i];
}

template <int N>
INLINED Real sum(const Registers<N>& values) {
    Four total;
    fold(values.folded(), total);
    return (total[0] + total[2]) + (total[1] + total[3]);
}

// Adds lanes that lie STEP apart. The sums of `a` stand where a lane's number lacks that bit, and
// those of `b` where it has it. The recursion only lists the lanes' numbers.
template <int STEP, int... I>
INLINED Register add_pairs(Register a, Register b) {
    if constexpr (sizeof...(I) < LANES) {
        return add_pairs<STEP, I..., sizeof...(I)>(a, b);
    } else {
        return __builtin_shufflevector(a, b, (I & STEP ? LANES + I : I)...) +
               __builtin_shufflevector(a, b, (I & STEP ? LANES + (I ^ STEP) : I ^ STEP)...);
    }
}

// Adds the sum of each of up to four registers to its own element of `sums`.
template <int N>
INLINED void add_totals(const Vector (&values)[N], double* sums) {
    if constexpr (LANES < 4) {
        UNROLLED for (int i = 0; i < N; i++) sums[i] += sum(values[i]);
    } else {
        Register four[4] = {};
        UNROLLED for (int i = 0; i < N; i++) four[i] = values[i].part[0];
        Register low = add_pairs<1>(four[0], four[1]), high = add_pairs<1>(four[2], four[3]);
        Four totals;
        fold(add_pairs<2 % LANES>(low, high), totals);  // the step must be valid in every build
        UNROLLED for (int i = 0; i < N; i++) sums[i] += totals[i];
    }
}

// Adds each lane to its own element of `sums`, which has room for `count` of them.
template <int N>
INLINED void add_lanes(const Registers<N>& values, Index count, double* sums) {
    using Doubles = double __attribute__((vector_size(LANES * sizeof(double))));
    UNROLLED for (int i = 0; i < N; i++) {
        Doubles added = __builtin_convertvector(values.part[i], Doubles), before;
        double* own = sums + i * LANES;
        if (i < N - 1 || count >= N * LANES) {
            memcpy(&before, own, sizeof(before));
            added += before;
            memcpy(own, &added, sizeof(added));
        } else {
            for (Index lane = 0; lane < count - i * LANES; lane++) own[lane] += added[lane];
        }
    }
}
