"""How often the bootstrap's intervals cover the truth, and the test of K rejects a true K.

    python -m benchmarks.calibration

It prints the two tables of docs/inference.md, in about six minutes on one core.
"""

import warnings

import numpy as np

import gmm_accel as ga

COVARIANCES = np.array([[[1, 0.3], [0.3, 1]], [[1, -0.3], [-0.3, 1]]])
TRUTHS = {
    "one normal": ga.Mixture([1.0], [[0.0, 0.0]], np.eye(2)[None]),
    "overlapping": ga.Mixture([0.4, 0.6], [[0.0, 0.0], [3.0, 2.0]], COVARIANCES),
    "separate": ga.Mixture([0.4, 0.6], [[0.0, 0.0], [5.0, 5.0]], COVARIANCES),
}
KINDS = "rows", "weights", "parametric"
PARTS = "weights", "means", "covariances"


def table(truth: str, n_rows: int, sigma: float, seed: int) -> tuple[np.ndarray, np.ndarray | None]:
    """Rows, and lognormal sampling weights unless `sigma` is zero."""
    rng = np.random.default_rng([seed, n_rows])
    return TRUTHS[truth].sample(n_rows, rng)[0], rng.lognormal(0, sigma, n_rows) if sigma else None


def coverage(truth: str, n_rows: int, sigma: float, n_tables: int = 300) -> np.ndarray:
    """For each kind of bootstrap and each part, the share of 95% intervals that hold the truth."""
    shares = np.zeros((len(KINDS), len(PARTS)))
    for seed in range(n_tables):
        X, weights = table(truth, n_rows, sigma, seed)
        model = ga.GaussianMixture(2, random_state=seed).fit(X, sample_weight=weights)
        for kind, own in zip(KINDS, shares, strict=True):
            intervals = ga.bootstrap(
                model, X, n_resamples=399, kind=kind, sample_weight=weights, random_state=seed
            ).intervals()
            for place, part in enumerate(PARTS):
                (lower, upper), true = intervals[part], getattr(TRUTHS[truth], part)
                own[place] += np.mean((lower <= true) & (true <= upper)) / n_tables
    return shares


def rejections(truth: str, sigma: float, n_tables: int = 400) -> float:
    """The share of tables of 200 rows in which a test at 5% rejects the true K."""
    count = 0
    for seed in range(n_tables):
        X, weights = table(truth, 200, sigma, seed)
        test = ga.likelihood_ratio_test(
            X, TRUTHS[truth].n_components, n_resamples=99, sample_weight=weights, random_state=seed
        )
        count += test.table[0]["p_value"] <= 0.05
    return count / n_tables


def main() -> None:
    warnings.simplefilter("ignore")
    for truth in "overlapping", "separate":
        for n_rows, sigma in (300, 0), (300, 1), (1000, 1):
            shares = 100 * coverage(truth, n_rows, sigma)
            ranges = [f"{own.min():.1f}–{own.max():.1f}%" for own in shares]
            print("|", " | ".join([truth, f"{n_rows:,}", f"{sigma or 'no weights'}", *ranges]), "|")
    for sigma in 0, 1:
        rates = [f"{rejections(truth, sigma):.1%}" for truth in ("one normal", "overlapping")]
        print("|", " | ".join([f"{sigma or 'no weights'}", *rates]), "|")


if __name__ == "__main__":
    main()
