"""The information criteria. Lower is better."""

import math
import warnings
from collections.abc import Callable

from .._data.summary import DataSummary

# What each charges for a parameter, by the number of rows.
_PENALTIES: dict[str, Callable[[float], float]] = {
    "bic": math.log,
    "aic": lambda _: 2,
    "icl": math.log,
    "sabic": lambda n_rows: math.log((n_rows + 2) / 24),  # Sclove (1987)
    "caic": lambda n_rows: math.log(n_rows) + 1,  # Bozdogan (1987)
}
CRITERIA = tuple(_PENALTIES)


def criterion(name: str, log_likelihood: float, n_parameters: int, n_rows: float) -> float:
    """For ICL, the log-likelihood is that of each row in its best component alone."""
    return float(n_parameters * _PENALTIES[name](n_rows) - 2 * log_likelihood)


def check_counts(summary: DataSummary) -> None:
    """Counts that are fractions of one would leave a criterion without its penalty."""
    weight, n_rows = float(summary.weight[0]), int(summary.positive[0])
    if summary.weighting == "counts" and (weight < min(n_rows / 2, 2) or weight < n_rows / 10):
        warnings.warn(
            f"sample_weight sums to {weight:.3g} over {n_rows} rows, and weighting='counts' takes "
            "that for the number of rows. If the weights are relative, use weighting='sampling'.",
            stacklevel=4,
        )
