"""What the kernels need of components for rows with unknown values: see ``completion.h``."""

from functools import cache
from typing import Any

import numpy as np
from scipy.special import erfcx

from ..._arrays.place import widened
from ..._model.components import Components
from ..._model.observations.censored import FAR, SWEEPS
from .library import Array, Incomplete, checked, laid_out

_PADDED_TO = 16  # components; no register has more lanes
# (1 + z) times the Mills ratio is smooth in t = (z − centre) / (z + centre). A polynomial of so
# many terms has it to float64's precision, for every z ≥ 0.
_MILLS_CENTRE, _MILLS_TERMS = 5.0, 24


def for_incomplete_rows(components: Components, dtype: str) -> Incomplete:
    batch, k, _ = components.means.shape
    padded = np.minimum(np.arange(-(-k // _PADDED_TO) * _PADDED_TO), k - 1)

    def by_column(values: np.ndarray) -> Array:
        values = values.reshape(batch, values.shape[1], -1)
        values = laid_out(values[:, padded % values.shape[1]].mT, dtype)
        return checked(values, dtype, values.shape)

    return Incomplete(
        means=by_column(components.means),
        precisions=by_column(components.form.precisions(widened(components.factors))),
        mills_terms=checked(laid_out(_mills_terms(), dtype), dtype, (_MILLS_TERMS,)),
        n_mills_terms=_MILLS_TERMS,
        n_sweeps=SWEEPS,
        mills_centre=_MILLS_CENTRE,
        far_tail=FAR,
    )


@cache
def _mills_terms() -> np.ndarray:
    def smooth(t: Any) -> Any:
        z = _MILLS_CENTRE * (1 + t) / (1 - t)
        return (1 + z) * np.sqrt(np.pi / 2) * erfcx(z / np.sqrt(2))

    chebyshev = np.polynomial.chebyshev
    terms = chebyshev.cheb2poly(chebyshev.chebinterpolate(smooth, _MILLS_TERMS - 1))
    return np.pad(terms, (0, _MILLS_TERMS - len(terms)))  # NumPy drops zeros at the end
