// The part of a normal that lies beyond its limits, in every lane.
// `_given/observations/censored.py` has the mathematics.
#pragma once

#include "elementary.h"

struct Tail {
    Vector log_mass, mean, variance;

    // Above zero if the side is 1, and below it for -1.
    static Tail of(const Incomplete& given, Vector mean, Vector variance, Real side) {
        Vector deviation = sqrt(variance), z = side * mean / deviation;
        Vector distance = at_least(z, 0 - z), log_density = -0.5 * (z * z + Real(LOG_TWO_PI));
        Vector mills = mills_ratio(given, distance);
        Vector density = if_greater(log_density, -80, exp(at_least(log_density, -80)), 0);
        // Where z is negative, the mass is divided by the density, so that neither underflows.
        Vector mass = if_greater(0, z, mills, 1 - density * mills);
        Vector hazard = if_greater(0, z, 1, density) / mass;
        Real far = given.far_tail;
        Vector shift = if_greater(-far, z, 0 - z - 1 / z, hazard);
        Vector fraction = if_greater(-far, z, 1 / (far * far), 1 - hazard * (z + hazard));
        return {log(mass) + if_greater(0, z, log_density, 0), mean + side * deviation * shift,
                variance * fraction};
    }

    // The mass beyond so many deviations, over the density there.
    static Vector mills_ratio(const Incomplete& given, Vector distance) {
        Vector t = (distance - Real(given.mills_centre)) / (distance + Real(given.mills_centre));
        Vector square = t * t, even, odd;  // two chains, which the processor runs side by side
        for (Index i = given.n_mills_terms - 2; i >= 0; i -= 2) {
            even = even * square + given.mills_terms(i);
            odd = odd * square + given.mills_terms(i + 1);
        }
        return (even + odd * t) / (1 + distance);
    }
};

// The function exp(log_at_zero + shift · x - precision · x² / 2).
struct Site {
    Vector precision, shift, log_at_zero;

    static Site of(Vector mean, Vector variance, Vector log_mass = 0) {
        Vector precision = 1 / variance, shift = mean * precision;
        return {precision, shift,
                log_mass - 0.5 * (mean * shift + log(variance) + Real(LOG_TWO_PI))};
    }

    Site over(const Site& other) const {
        return {precision - other.precision, shift - other.shift, log_at_zero - other.log_at_zero};
    }
};

// Expectation propagation, for normals of `size` values that have these sides, or zero for none.
// It replaces the means and the covariances by the tail's, and gives the log of its mass.
class JointTail {
  public:
    JointTail(Arena& arena, const Incomplete& given, Index most)
        : given_(given), sites_(arena.zeros<Site>(most)), slopes_(arena.zeros<Vector>(most)) {}

    Vector restrict(Index size, const Real* sides, Vector* means, Matrix<Vector> covariances) {
        Index n_limits = 0;
        for (Index j = 0; j < size; j++) n_limits += sides[j] != 0;
        fill(sites_, size, Site());
        Vector log_mass;
        for (Index sweep = 0; sweep < (n_limits > 1 ? given_.n_sweeps : 1); sweep++) {
            for (Index j = 0; j < size; j++) {
                if (sides[j] == 0) continue;
                Vector mean = means[j], variance = covariances[j][j];
                Tail tail = n_limits > 1 ? with_new_site(sites_[j], mean, variance, sides[j])
                                         : Tail::of(given_, mean, variance, sides[j]);
                log_mass += tail.log_mass;
                // The other values are updated by their regression on this one.
                for (Index a = 0; a < size; a++) slopes_[a] = covariances[j][a] / variance;
                for (Index a = 0; a < size; a++) {
                    means[a] += slopes_[a] * (tail.mean - mean);
                    Vector change = slopes_[a] * (tail.variance - variance);
                    for (Index b = 0; b < size; b++) covariances[a][b] += change * slopes_[b];
                }
            }
        }
        return log_mass;
    }

  private:
    // The tail of the cavity, with the log of the factor by which the new site changes the mass.
    Tail with_new_site(Site& site, Vector mean, Vector variance, Real side) const {
        Site rest = Site::of(mean, variance).over(site);
        Vector cavity_variance = 1 / rest.precision, cavity_mean = rest.shift * cavity_variance;
        Tail tail = Tail::of(given_, cavity_mean, cavity_variance, side);
        Site normalised = Site::of(cavity_mean, cavity_variance);
        site = Site::of(tail.mean, tail.variance, tail.log_mass).over(normalised);
        tail.log_mass += rest.log_at_zero - normalised.log_at_zero;
        return tail;
    }

    const Incomplete& given_;
    Site* sites_;
    Vector* slopes_;
};
