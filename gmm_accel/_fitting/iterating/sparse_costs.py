"""How much quicker a sparse pass is than an exact one, on a CPU and on a GPU."""

from ..._core.forms import DENSE
from ..._core.parameters import Parameters
from ..._sources.base import Layout

# On a CPU, in multiply-adds. What a pair of a row and a component costs beside its own: in an exact
# pass, and in a sparse one, where each column must be fetched too.
_PAIR, _SPARSE_PAIR, _FETCH = 30, 600, 16
_LEAST_WORK = 2**27  # in an exact pass; under this, Python's overhead dominates

# On a GPU, in units of which an H100 does 2³⁴ in a millisecond. These are estimates from prototypes
# of the kernels. The host's share of a pass, and a pair's way through the table of scores:
_GPU_PASS, _GPU_PAIR = 2**35, 100
# A listed pair costs as many others: it cannot share its row's reading with other components.
_LISTED_DENSE, _LISTED_DIAGONAL = 8, 16
# Where few pairs count, an exact dense pass in float32 finds them itself, for a part of its cost.
_SCREEN, _WIDEST_SCREENED = 1 / 7, 128


def times_quicker(
    layout: Layout, n_rows: int, parameters: Parameters, n_candidates: float
) -> float:
    _, k, d = parameters.means.shape
    is_dense = parameters.form is DENSE
    if layout.place.is_gpu:
        pair = (d * d if is_dense else 4 * d) + _GPU_PAIR
        sparse = n_candidates * pair * (_LISTED_DENSE if is_dense else _LISTED_DIAGONAL)
        is_screened = is_dense and layout.dtype == "float32" and d <= _WIDEST_SCREENED
        exact = min(k * pair, _SCREEN * k * pair + sparse) if is_screened else k * pair
        return (_GPU_PASS + n_rows * exact) / (_GPU_PASS + n_rows * sparse)
    # An exact pass already leaves out the dense moments of pairs without responsibility.
    exact = k * ((d * (d + 3) / 2 if is_dense else 4 * d) + _PAIR)
    sparse = n_candidates * (is_dense * d * (d + 3) + _SPARSE_PAIR + _FETCH * d)
    return exact / sparse if n_rows * exact >= _LEAST_WORK else 0.0
