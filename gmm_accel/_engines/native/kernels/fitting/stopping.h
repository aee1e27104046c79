// The stopping rules. `_em/state.py` defines them, and gives the reasons.
#pragma once

#include "linalg.h"

// `last` points at the latest objective, which has `passes` earlier ones before it.
static bool should_stop(const Settings& settings, const double* last, Index passes) {
    const Tuning& tuning = settings.tuning;
    // The change over `length` passes, which ended `back` passes ago.
    auto gain = [&](Index back, Index length) {
        return fabs(last[-back] - last[-back - length]);
    };

    double tol = settings.tol, latest = gain(0, 1);
    if (!settings.aitken) return latest < tol;
    if (latest < settings.negligible) return true;
    Index window = tuning.cycle * max<Index>(1, passes / (tuning.cycle * tuning.windows));
    if (passes <= 2 * window) return latest < tuning.no_gain;

    double recent = gain(0, window), earlier = gain(window, window);
    bool small = recent < tuning.recent * tol && earlier < tuning.earlier * tol &&
                 latest < tuning.last * tol;
    bool little_to_come = recent * recent < tol * (earlier - recent);  // Aitken's estimate
    if (small && little_to_come && latest <= tuning.falling * gain(window, 1)) return true;

    double path = 0;
    for (Index back = 0; back < 2 * window; back++) path += gain(back, 1);
    bool only_rounding =
        gain(0, 2 * window) < tuning.net_gain * path && path < tuning.noisy_step * 2 * window;
    return only_rounding || recent <= settings.noise;
}
