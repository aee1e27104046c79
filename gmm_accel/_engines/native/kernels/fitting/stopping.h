// The stopping rules. `_fitting/iterating/stopping.py` defines them, and gives the reasons.
#pragma once

#include "linalg.h"

// `last` points at the latest objective, which has `passes` earlier ones before it.
static bool should_stop(const Settings& settings, const double* last, Index passes) {
    constexpr Index CYCLE = 3, WINDOWS = 6;
    constexpr double NOTHING = 1e-12;
    constexpr double RECENT = 10, EARLIER = 100, LAST = 1.0 / 30, FALLING = 0.7;
    constexpr double HEADWAY = 1.0 / 3, NOISE_STEP = 0.05;
    // The change over `length` passes, which ended `back` passes ago.
    auto gain = [&](Index back, Index length) {
        return fabs(last[-back] - last[-back - length]);
    };

    double tol = settings.tol, latest = gain(0, 1);
    if (!settings.aitken) return latest < tol;
    if (latest < settings.negligible) return true;
    Index window = CYCLE * max<Index>(1, passes / (CYCLE * WINDOWS));
    if (passes <= 2 * window) return latest < NOTHING;

    double recent = gain(0, window), earlier = gain(window, window);
    bool small = recent < RECENT * tol && earlier < EARLIER * tol && latest < LAST * tol;
    bool little_to_come = recent * recent < tol * (earlier - recent);  // Aitken's estimate
    if (small && little_to_come && latest <= FALLING * gain(window, 1)) return true;

    double path = 0;
    for (Index back = 0; back < 2 * window; back++) path += gain(back, 1);
    bool only_rounding = gain(0, 2 * window) < HEADWAY * path && path < NOISE_STEP * 2 * window;
    return only_rounding || recent <= settings.noise;
}
