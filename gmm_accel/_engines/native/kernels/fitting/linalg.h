// Linear algebra on one small square matrix in float64, stored by rows.
#pragma once

#include <math.h>

#include "../memory.h"
#include "../vectors.h"

constexpr double TINY = 1e-300;  // stands in for zero under a division or a logarithm

static double dot(const double* a, const double* b, Index count) {
    double total = 0;
#pragma omp simd reduction(+ : total)
    for (Index i = 0; i < count; i++) total += a[i] * b[i];
    return total;
}

// target += factor · source
STAGE void add_multiple(const double* source, double factor, Index count, double* target) {
    for (Index i = 0; i < count; i++) target[i] += factor * source[i];
}

enum Entries { ALL, UPPER_TRIANGLE };  // of a matrix, that may be other than zero

// target = Σᵢ weight(i) · matrix[i], over the first `count` rows of an n × n matrix. It sums WIDTH
// columns at a time in registers, from column `first` on, and those left over in narrower groups.
template <Entries ENTRIES = ALL, int WIDTH = 16>
INLINED void combine_rows(auto weight, Index count, const double* matrix, Index n, double* target,
                          Index first = 0) {
    for (; first + WIDTH <= n; first += WIDTH) {
        double totals[WIDTH] = {};
        for (Index i = 0; i < (ENTRIES == ALL ? count : min(count, first + WIDTH)); i++) {
            double own = weight(i);
            UNROLLED for (int j = 0; j < WIDTH; j++) totals[j] += own * matrix[i * n + first + j];
        }
        copy(totals, WIDTH, target + first);
    }
    if constexpr (WIDTH > 1)
        combine_rows<ENTRIES, WIDTH / 2>(weight, count, matrix, n, target, first);
}

static bool is_positive(double value) { return value > 0 && __builtin_isfinite(value); }

static void set_identity(double* matrix, Index n) {
    fill(matrix, n * n, 0.0);
    for (Index i = 0; i < n; i++) matrix[i * n + i] = 1;
}

// product = a bᵀ
STAGE void multiply_transposed(const double* a, const double* b, Index n, double* product) {
    for (Index i = 0; i < n; i++) {
        for (Index j = 0; j < n; j++) product[i * n + j] = dot(a + i * n, b + j * n, n);
    }
}

// product = aᵀ b
STAGE void transposed_multiply(const double* a, const double* b, Index n, double* product) {
    for (Index i = 0; i < n; i++) {
        combine_rows([&](Index m) { return a[m * n + i]; }, n, b, n, product + i * n);
    }
}

// Writes the lower triangle of L, where L Lᵀ = matrix. Returns whether that is positive definite.
STAGE bool cholesky(const double* matrix, Index n, double* lower) {
    for (Index j = 0; j < n; j++) {
        const double* row = lower + j * n;
        double square = matrix[j * n + j] - dot(row, row, j);
        if (!is_positive(square)) return false;
        double pivot = lower[j * n + j] = sqrt(square);
        for (Index i = j + 1; i < n; i++) {
            lower[i * n + j] = (matrix[i * n + j] - dot(lower + i * n, row, j)) / pivot;
        }
    }
    return true;
}

// upper = L⁻ᵀ
STAGE void invert_transposed(const double* lower, Index n, double* upper) {
    fill(upper, n * n, 0.0);
    for (Index i = 0; i < n; i++) {
        double inverse = upper[i * n + i] = 1 / lower[i * n + i];
        for (Index j = 0; j < i; j++) {
            upper[j * n + i] = -dot(lower + i * n + j, upper + j * n + j, i - j) * inverse;
        }
    }
}

// Replaces b by a⁻¹ b, and overwrites a. It does not pivot, so a + aᵀ must be positive definite.
STAGE void solve(double* a, double* b, Index n) {
    for (Index j = 0; j < n; j++) {
        for (Index i = 0; i < n; i++) {
            if (i == j) continue;
            double factor = -a[i * n + j] / a[j * n + j];
            add_multiple(a + j * n + j, factor, n - j, a + i * n + j);
            add_multiple(b + j * n, factor, n, b + i * n);
        }
    }
    for (Index i = 0; i < n; i++) {
        for (Index j = 0; j < n; j++) b[i * n + j] /= a[i * n + i];
    }
}

static void rotate(double* a, double* b, Index count, double cosine, double sine) {
    for (Index i = 0; i < count; i++) {
        double first = a[i], second = b[i];
        a[i] = cosine * first - sine * second;
        b[i] = sine * first + cosine * second;
    }
}

// Rotates axes p and q of a symmetric matrix so that its entry (p, q) becomes zero.
static void annihilate(double* matrix, Index n, Index p, Index q, double* vectors) {
    double *row_p = matrix + p * n, *row_q = matrix + q * n;
    double entry = row_p[q], gap = (row_q[q] - row_p[p]) / (2 * entry);
    double tangent = copysign(1 / (fabs(gap) + sqrt(gap * gap + 1)), gap);
    double cosine = 1 / sqrt(tangent * tangent + 1), sine = tangent * cosine;
    double new_p = row_p[p] - tangent * entry, new_q = row_q[q] + tangent * entry;
    rotate(row_p, row_q, n, cosine, sine);
    row_p[p] = new_p;
    row_q[q] = new_q;
    row_p[q] = row_q[p] = 0;
    for (Index i = 0; i < n; i++) {
        matrix[i * n + p] = row_p[i];
        matrix[i * n + q] = row_q[i];
    }
    rotate(vectors + p * n, vectors + q * n, n, cosine, sine);
}

// The rising eigenvalues of a symmetric matrix, which is overwritten, and their vectors as rows.
// Jacobi's method is short, and keeps the digits of small eigenvalues when columns differ in units.
STAGE void eigen_decompose(double* matrix, Index n, double* values, double* vectors) {
    constexpr int MOST_SWEEPS = 50;     // it converges quadratically, in fewer than ten as a rule
    constexpr double ROUNDING = 1e-16;  // of a double; a relatively smaller entry counts as zero
    set_identity(vectors, n);
    bool rotated = true;
    for (int sweep = 0; rotated && sweep < MOST_SWEEPS; sweep++) {
        rotated = false;
        for (Index p = 0; p < n; p++) {
            for (Index q = p + 1; q < n; q++) {
                double scale = sqrt(fabs(matrix[p * n + p])) * sqrt(fabs(matrix[q * n + q]));
                if (!(fabs(matrix[p * n + q]) > ROUNDING * scale)) continue;
                annihilate(matrix, n, p, q, vectors);
                rotated = true;
            }
        }
    }
    for (Index i = 0; i < n; i++) values[i] = matrix[i * n + i];
    for (Index i = 0; i < n; i++) {  // a selection sort; a right angle swaps two vectors
        Index least = i;
        for (Index j = i + 1; j < n; j++) least = values[j] < values[least] ? j : least;
        if (least == i) continue;
        double value = values[least];
        values[least] = values[i];
        values[i] = value;
        rotate(vectors + i * n, vectors + least * n, n, 0, 1);
    }
}

// The inverse of `eigen_decompose`, exactly symmetric.
STAGE void from_spectrum(const double* values, const double* vectors, Index n, double* matrix) {
    for (Index i = 0; i < n; i++) {
        auto weight = [&](Index m) {
            return values[m] * vectors[m * n + i];
        };
        combine_rows(weight, n, vectors, n, matrix + i * n);
        for (Index j = 0; j < i; j++) matrix[j * n + i] = matrix[i * n + j];
    }
}
