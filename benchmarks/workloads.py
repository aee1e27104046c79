"""The rows and the start that every contender is given."""

from typing import NamedTuple

import numpy as np


class Start(NamedTuple):
    weights: np.ndarray
    means: np.ndarray
    covariances: np.ndarray

    def settings(self, kind: str = "full") -> dict[str, np.ndarray]:
        dense = kind in ("full", "tied")
        precisions = np.linalg.inv(self.covariances) if dense else 1 / self.covariances
        return {
            "weights_init": self.weights,
            "means_init": self.means,
            "precisions_init": precisions,
        }


class Workload(NamedTuple):
    name: str
    n_rows: int
    n_features: int
    n_components: int
    kind: str = "full"
    order: str = "C"
    spread: float = 3.0  # of the centres; at 3 the groups overlap, and no work can be skipped

    def __str__(self) -> str:
        return self.name

    def scaled(self, factor: float) -> "Workload":
        return self._replace(n_rows=max(int(self.n_rows * factor), 2000))

    def make(self, dtype: str) -> tuple[np.ndarray, Start]:
        """Rows drawn as centre + N(0, I), and a start near the truth."""
        rng, (_, n, d, k) = np.random.default_rng(0), self[:4]
        if self.name == "photograph":
            from gmm_accel._cli.demo import photograph_pixels

            rows = rng.permutation(photograph_pixels())[:n].astype(dtype)
            means, variances = rows[:k], rows.var(axis=0)
        else:
            centres = (rng.normal(size=(k, d)) * self.spread / np.sqrt(d)).astype(dtype)
            rows = rng.standard_normal((n, d), dtype=np.dtype(dtype).type)
            rows += centres[rng.integers(k, size=n)]
            means, variances = centres + 0.3 * rng.normal(size=(k, d)) / np.sqrt(d), np.ones(d)
        each = variances if self.kind == "diag" else np.diag(variances)
        covariances = each if self.kind == "tied" else np.repeat(each[None], k, axis=0)
        start = np.full(k, 1 / k), means, covariances
        return np.asarray(rows, order=self.order), Start(*[part.astype(dtype) for part in start])


MAIN = [
    Workload("plane", 1_000_000, 2, 4),
    Workload("cyto", 500_000, 8, 16),
    Workload("mid", 100_000, 32, 32),
    Workload("embed", 40_000, 128, 16),
    Workload("ubm", 100_000, 40, 256, "diag"),
    Workload("photograph", 273_280, 3, 16),
]
CYTO = MAIN[1]

GROWTH = [
    Workload("10,000 × 8, K=16", 10_000, 8, 16),
    Workload("20,000 × 300, K=8", 20_000, 300, 8),
    Workload("20,000 × 8, K=1,000", 20_000, 8, 1000),
    CYTO._replace(name="cyto, Fortran order", order="F"),
    MAIN[3]._replace(name="embed, groups far apart", spread=30.0),
]

SMALL = Workload("N=20,000, D=8, K=8", 20_000, 8, 8)
HUGE = [
    Workload("N=1M, D=128, K=1024", 1_000_000, 128, 1024),
    Workload("N=1M, D=128, K=1024, groups far apart", 1_000_000, 128, 1024, spread=30.0),
    Workload("N=1M, D=768, K=1024, diag", 1_000_000, 768, 1024, "diag"),
    Workload("N=400,000, D=128, K=256, tied", 400_000, 128, 256, "tied"),
]
DEFAULT_FITS = [
    SMALL._replace(spread=8.0),
    Workload("N=1M, D=32, K=32", 1_000_000, 32, 32, spread=8.0),
    Workload("N=1M, D=40, K=256, diag", 1_000_000, 40, 256, "diag", spread=8.0),
]
