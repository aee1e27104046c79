"""Each row's candidates: the few components under which a sparse pass scores it.

They are kept up to date without scoring every pair (after Hirschberger, Forster and Lücke, 2022).
A row tries its own candidates and the neighbours of its best one, and keeps the best of those. The
neighbours are the candidates of a random row with the same best component, so they need no table.

The rows that were fitted worst are scored under all the components, since they may belong to one
that is no neighbour. So are some random rows, which show what the candidates miss.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._arrays import records
from .._arrays.linalg import lowest
from .._arrays.place import Array, Place, cast, namespace, to_numpy
from .._data.sources import ArraySource
from .._model.block import NO_CANDIDATE, Block, rows_at_once, spans, weights_of
from .._model.components import Top
from .._model.forms import DENSE
from .._model.observations import EXACT
from .._model.parameters import Parameters
from .passes import Data
from .step import Step

_KEPT = 8  # candidates of a row
# A pass leaves out a candidate with a negligible responsibility. The first few stay unless they are
# far behind, since they may catch up before the next search.
_NEGLIGIBLE, _ALWAYS, _FAR_BEHIND = 1e-3, 3, 1e-30
_WORST_FRACTION, _PROBED_ROWS = 0.02, 500  # that are scored under all the components
# In mean log-density. If the best candidates would lose more, the passes are exact. If the search
# among neighbours loses more beside those, all the rows are scored under all the components.
_MOST_TRUNCATED, _MOST_MISSED = 0.02, 0.2
_LEAST_SAVING = 2.0  # the work of an exact pass over that of a sparse one

# Costs on a CPU, in multiply-adds: the overhead for a pair of a row and a component in an exact
# pass, that in a sparse one, and fetching one column there.
_PAIR, _SPARSE_PAIR, _FETCH = 30, 600, 8
# Estimated costs on a GPU, in units of which an H100 does 2³⁴ in a millisecond: the host's work in
# a pass, and storing and reading one pair's score.
_GPU_PASS, _GPU_PAIR = 2**35, 100
# A pair in a sparse pass costs so many times more, since its row is read for it alone.
_LISTED_DENSE, _LISTED_DIAGONAL = 8, 16
# An exact dense pass in float32 of up to so many columns screens pairs, at this part of its cost.
_SCREEN, _WIDEST_SCREENED = 1 / 7, 128


@dataclass
class CandidateSearch:
    """It follows one mixture through its changes, on the same rows."""

    exact: Step
    rng: np.random.Generator
    _candidates: Array = None  # (N, C), best first

    def renumber(self, successors: np.ndarray) -> None:
        """Replace each component by those (K, 1 or 2) that a merge or a split has made of it."""
        if self._candidates is not None:
            table = np.pad(successors, [(0, 1), (0, 0)], constant_values=NO_CANDIDATE)
            place, n_rows = Place.of(self._candidates), self._candidates.shape[0]
            flat = place.xp.reshape(self._candidates, (-1,)) % len(table)
            found = records.pick(place.put(table.astype("int32")), flat)
            self._candidates = place.xp.reshape(found, (n_rows, -1))

    def forget(self) -> None:
        """The next parameters do not follow from the last."""
        self._candidates = None

    def data_for(self, parameters: Parameters) -> Data:
        """The rows with their candidates under these parameters, if that saves work."""
        data = self.exact.data
        top = self._search(parameters) if _may_pay(self.exact, parameters) else None
        if not top:
            self._candidates = None
            return data
        if self._candidates is None:
            # Rows with the same candidates then lie together, so a pass finds those in the cache.
            order = namespace(top.indices).argsort(top.indices[0, :, 0], stable=True)
            in_order = partial(records.pick, indices=order, axis=1)
            top, data = top.map(in_order), _holding(data, _whole(data).map(in_order))
            self.exact = replace(self.exact, data=data)
        self._candidates = top.indices[0, ...]
        candidates = data.source.layout.place.put(_that_matter(top))
        return replace(_holding(data, _whole(data).replace(candidates=candidates)), sparse=True)

    def _search(self, parameters: Parameters) -> Top | None:
        """Each row's best components, or None if passes on those would not do."""
        whole = _whole(self.exact.data)
        probed = np.sort(self.rng.integers(whole.n_rows, size=_PROBED_ROWS))
        right = self._of_all(parameters, probed)
        weights = to_numpy(records.pick(weights_of(whole)[0, :], probed))
        truncated = 1 - to_numpy(right.responsibilities)[0].sum(axis=-1)
        n_candidates = to_numpy(_that_matter(right) >= 0).sum() / _PROBED_ROWS
        saving = _saving(self.exact.data, parameters, n_candidates)
        if not (_mean(truncated, weights) < _MOST_TRUNCATED and saving >= _LEAST_SAVING):
            return None
        is_cheaper = _saving(self.exact.data, parameters, 2 * _KEPT) > 1
        if self._candidates is not None and is_cheaper:
            top = self._among_neighbours(parameters)
            found = records.pick(top.log_density, probed, axis=1)
            missed = to_numpy(right.log_density - found)[0] - truncated
            if _mean(missed, weights) < _MOST_MISSED:
                return top
        return self._best(self.exact.data, parameters, whole)

    def _among_neighbours(self, parameters: Parameters) -> Top:
        whole, own = _whole(self.exact.data), self._candidates
        xp, sparse = namespace(own), replace(self.exact.data, sparse=True)
        peers, parts = _peers(own[:, 0], self.rng), []
        for span in spans(whole.n_rows, rows_at_once(Place.of(own), _KEPT, fewest=1)):
            tried = xp.concat([own[span, :], records.pick(own, peers[span])[:, :_KEPT]], axis=1)
            block = whole.span(span).replace(candidates=tried[None, ...])
            parts.append(self._best(sparse, parameters, block))
        top = records.concatenate(parts, axis=1)
        n_worst = int(_WORST_FRACTION * whole.n_rows) + 1
        worst = np.sort(to_numpy(lowest(top.log_density[0, :], n_worst)))
        rescored = self._of_all(parameters, worst)
        order = np.arange(whole.n_rows)
        order[worst] = whole.n_rows + np.arange(n_worst)
        both = records.concatenate([top, rescored], axis=1)
        return both.map(lambda field: records.pick(field, order, axis=1))

    def _of_all(self, parameters: Parameters, rows: np.ndarray) -> Top:
        """These rows' best among all the components."""
        some = _whole(self.exact.data).map(lambda field: records.pick(field, rows, axis=1))
        return self._best(self.exact.data, parameters, some)

    def _best(self, data: Data, parameters: Parameters, block: Block) -> Top:
        reader = data.reader(self.exact.components(parameters)[0], self.exact.rule.request)
        place = data.source.layout.place.for_bookkeeping
        top = reader.score(block, _KEPT).map(place.put)
        return top.replace(indices=cast(top.indices, "int32"))


def _peers(best: Array, rng: np.random.Generator) -> Array:
    """For each row, a random one that has the same best component (N,)."""
    place, xp = Place.of(best), namespace(best)
    order = xp.argsort(best, stable=True)
    each = xp.arange(int(xp.max(best)) + 2, dtype=best.dtype, device=best.device)
    starts = xp.searchsorted(records.pick(best, order), each)
    first, end = records.pick(starts, best), records.pick(starts, best + 1)
    draws = place.put(rng.integers(2**31, size=best.shape[0]))
    return records.pick(order, first + draws % (end - first))


def _that_matter(top: Top) -> Array:
    """The candidates (1, N, C) for a pass, with gaps in the place of the negligible ones."""
    xp, responsibilities = namespace(top.indices), top.responsibilities
    least = np.where(np.arange(_KEPT) < _ALWAYS, _FAR_BEHIND, _NEGLIGIBLE)
    least[0] = -1  # the best stays, whatever its responsibility
    is_negligible = responsibilities <= Place.of(responsibilities).put(least, "float32")
    return xp.where(is_negligible, NO_CANDIDATE, top.indices)


def _mean(values: np.ndarray, weights: np.ndarray) -> float:
    return float(np.sum(np.where(weights > 0, values, 0) * weights) / weights.sum())


def _whole(data: Data) -> Block:
    assert isinstance(data.source, ArraySource)
    return data.source.whole


def _holding(data: Data, block: Block) -> Data:
    assert isinstance(data.source, ArraySource)
    return replace(data, source=data.source.holding(block))


def _may_pay(step: Step, parameters: Parameters) -> bool:
    """Whether the engine has a sparse pass, and that would save work with very few candidates."""
    data, request = step.data, replace(step.rule.request, sparse=True)
    if data.observation is not EXACT or data.engine.name == "portable":
        return False
    if parameters.means.shape[1] <= _KEPT or _saving(data, parameters, _ALWAYS) < _LEAST_SAVING:
        return False
    return data.engine.supports(step.components(parameters)[0], request)


def _saving(data: Data, parameters: Parameters, n_candidates: float) -> float:
    """How many times quicker a sparse pass is than an exact one, by an estimate of their work."""
    layout, n_rows = data.source.layout, _whole(data).n_rows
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
    return exact / (n_candidates * (is_dense * d * (d + 3) + _SPARSE_PAIR + _FETCH * d))
