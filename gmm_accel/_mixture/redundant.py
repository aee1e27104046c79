"""A fitted `Mixture` that has redundant columns.

Its parameters have all the columns, as users see them. Each method here hands the work to a plain
mixture, and only takes those columns out of what goes in and puts them back into what comes out.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from .._arrays import records
from .._arrays.place import HOST, Array, Place, dtype_of, widened
from .._arrays.random import RandomState, seed_for, stream
from .._data.redundant_columns import obeyed
from .._data.sources import ArraySource
from .._em.scoring import Scorer
from .._model.block import Block
from .._model.components import Components, Wanted
from .._model.covariance import CovarianceType, covariance_type_named
from .._model.density import Density
from .._model.forms import DENSE
from .._model.observations.redundant import with_common, without_redundant
from .._model.parameters import Parameters
from .._model.redundancy import CommonTerm, Redundancy
from . import EMStep, Mixture
from .integration import Strata

_HUGE = 1e12  # times a column's largest variance


def with_redundancy(plain: Mixture, redundancy: Redundancy | None) -> Mixture:
    """The mixture whose columns these relations describe. Its parameters must agree with them."""
    if not redundancy:
        return plain
    mixture = object.__new__(Embedded)
    mixture._holding(
        plain._kind, plain._stored, plain._batch_shape, plain._exact_log_weights, plain._roots
    )
    mixture._redundancy = redundancy
    return mixture


def redundancy_of(mixture: Mixture) -> Redundancy | None:
    return mixture._redundancy if isinstance(mixture, Embedded) else None


def restore(mixture: Any, state: dict[str, Any]) -> dict[str, Any]:
    """Give an empty mixture any redundancy of a pickle or a file. Returns the rest of the state."""
    state = dict(state)
    if fields := state.pop("redundancy", None):
        mixture.__class__, mixture._redundancy = Embedded, Redundancy(**fields)
        mixture._redundancy.check(*state["means"].shape[::2])
    return state


def density_of(mixture: Mixture) -> Density:
    return Density(
        mixture._kind,
        mixture._stored,
        mixture._batch_shape,
        mixture._exact_log_weights,
        mixture._roots,
        redundancy_of(mixture),
    )


def mixture_of(density: Density) -> Mixture:
    plain = Mixture._trusted(
        density.kind,
        density.stored,
        batch_shape=density.batch_shape,
        logs=density.logs,
        roots=density.roots,
    )
    return with_redundancy(plain, density.redundancy)


class Embedded(Mixture):
    _redundancy: Redundancy

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle names only public classes."""
        return object.__new__, (Mixture,), self.__getstate__()

    def __getstate__(self) -> dict[str, Any]:
        return super().__getstate__() | {"redundancy": dict(vars(self._redundancy))}

    # Plain mixtures that stand in for it.

    def _plain(self) -> Mixture:
        """With the same parameters."""
        return super()._changed(self._stored)

    def _standard(self) -> Mixture:
        """With an independent standard normal in each redundant column."""
        with self._place.active():
            return super()._changed(self._redundancy.standard().filled(self._stored))

    def _in_full(self) -> Mixture:
        """In the narrowest type whose covariances can express the relations."""
        plain = self._plain()
        if self._redundancy.slopes is not None and self._kind.form is not DENSE:
            plain = plain._as_dense()
        kind = plain._kind
        if kind.isotropic:
            kind = covariance_type_named("tied_diag" if kind.shared else "diag")
        with self._place.active():
            stored = plain._stored.replace(covariances=widened(plain._stored_covariances))
            return plain._changed(self._redundancy.filled(stored), kind)

    def _for_inexact_rows(self) -> Mixture:
        """A total determines a part that is missing or noisy. Normal components can use that."""
        if self._redundancy.slopes is None or not self._is_normal:
            return self
        constants = self._redundancy.only(~self._redundancy.is_combination)
        return with_redundancy(self._in_full(), constants)

    @property
    def _n_kept(self) -> int:
        return len(self._redundancy.kept)

    # Other mixtures that are made from it.

    def _changed(
        self, stored: Parameters, kind: CovarianceType | None = None, **changes: Any
    ) -> Mixture:
        return with_redundancy(super()._changed(stored, kind, **changes), self._redundancy)

    def _members(self, indices: np.ndarray) -> Mixture:
        own = records.for_members(self._redundancy, indices.reshape(-1))
        return with_redundancy(self._plain()._members(indices), own)

    def marginal(self, columns: Sequence[int]) -> Mixture:
        chosen = self._columns(columns)
        left = self._redundancy.within(chosen)
        n_left = left.is_redundant.sum() if left else 0
        all_follow = n_left == self._redundancy.is_redundant[:, chosen].sum()
        source = self._plain() if all_follow else self._in_full()
        return with_redundancy(source.marginal(columns), left)

    def adapt(self, X: Any, **settings: Any) -> Mixture:
        # The kept columns' factors must come from their own covariances.
        adapted = super().adapt(X, **settings)
        return adapted._changed(adapted._stored.replace(factors=None))

    def _stepped(self, source: ArraySource, step: EMStep) -> tuple[Mixture, Array]:
        """A column stays redundant while it is so in every member, and in these rows."""
        with source.layout.place.active():
            holding = obeyed(self._redundancy, source.detached())
            left = holding and holding.only(holding.is_redundant.all(axis=0, keepdims=True))
            kept = left.kept if left else np.arange(self.n_features)
            narrow = self._plain().marginal(kept.tolist())
            rows = source.whole.replace(rows=records.columns_of(source.whole.rows, kept))
            stepped, _ = step(ArraySource(rows), narrow._changed(narrow._stored, self._kind))
            if left:
                stepped = stepped._changed(left.embedded(stepped._family, stepped._stored))
            return with_redundancy(stepped, left), self._mean_log_likelihood(source)

    # Scoring.

    @property
    def _is_head(self) -> bool:
        return False

    def _for_scoring(self) -> Parameters:
        return self._standard()._for_scoring()

    def _scorer(self, *arguments: Any, **named: Any) -> Scorer:
        return replace(super()._scorer(*arguments, **named), redundancy=self._redundancy)

    def _placed(self, components: Components, place: Place) -> Components:
        return without_redundant(super()._placed(components, place), self._redundancy)

    def _score_in_one_piece(
        self, rows: Array, wanted: Wanted, components: Components | None, dtype: str,
        own_rows: bool = False,
    ) -> Array:  # fmt: skip
        place = Place.of(rows)
        kept = rows * place.put(~self._redundancy.is_redundant[:, None, :], dtype)
        found = super()._score_in_one_piece(kept, wanted, components, dtype, own_rows)
        if wanted == "responsibilities":
            return found
        common = CommonTerm.of(self._redundancy, place).log_density(Block(rows=rows), None, dtype)
        return with_common(found, common)

    def _components_for_sums(self) -> Components:
        """Every column is summed, so a redundant one gets a variance too large to sway a row."""
        is_redundant = self._redundancy.is_redundant
        variances = _HUGE * self._in_full()._parameters(HOST).variances.max(axis=1)
        huge = self._redundancy.standard().replace(variances=variances * is_redundant)
        # The weights make up for those columns' normalisers, which a background does not have.
        logs = np.log(2 * np.pi * variances) * is_redundant
        normalisers = self._place.put(logs.sum(axis=1, keepdims=True) / 2, self._place.wide)
        with self._place.active():
            stored = huge.filled(self._stored.map(widened))
            wide = super()._changed(stored.replace(means=widened(self._stored.means)))
            logs = widened(self._log_weights) + normalisers
            return self._family.components(wide._for_scoring(), logs)

    # Results in all the columns.

    def covariance(self) -> Array:
        with self._place.active():
            plain = self._place.xp.reshape(super().covariance(), (-1, 1, *[self.n_features] * 2))
            return self._as_given(self._redundancy.covariances(DENSE, widened(plain))[:, 0, ...])

    def mode(self) -> Array:
        with self._place.active():
            kept = self._place.xp.reshape(super().mode(), (-1, 1, self.n_features))
            return self._as_given(self._redundancy.rows(kept)[:, 0, :])

    def _drawn(self, n: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, labels = self._standard()._drawn(n, rng)
        return self._with_noise(self._redundancy.rows(rows), rng.normal(size=rows.shape)), labels

    def _points(
        self, strata: Strata, rng: np.random.Generator, columns: np.ndarray | None = None
    ) -> Iterator[tuple[Array, Array]]:
        """The redundant columns have their predicted values."""
        for rows, masses in self._standard()._points(strata, rng, ~self._redundancy.is_redundant):
            yield self._redundancy.rows(rows), masses

    def _background_points(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        rows, masses = super()._background_points(count, rng)
        with self._place.active():
            return self._redundancy.rows(rows), masses

    def _unbiased_points(self, count: int, seed: RandomState) -> Iterator[tuple[Array, Array]]:
        """A redundant column lies a deviation to either side, which gives a quadratic its mean."""
        rng = stream("redundant columns", seed_for(seed, self._place))
        for rows, masses in super()._unbiased_points(count, rng):
            yield self._with_noise(rows, rng.choice([-1, 1], rows.shape[1:])), masses

    def _with_noise(self, rows: Array, standard: np.ndarray) -> Array:
        noise = np.sqrt(self._redundancy.variances)[:, None, :] * standard
        return rows + self._place.put(noise, dtype_of(rows))
