"""The methods of `Mixture` that give a result for each row."""

from typing import Any

from .._arrays import records
from .._arrays.linalg import at_least
from .._arrays.place import Array, Place, cast, dtype_of, is_compiling
from .._arrays.validation import as_array, check_number, check_shape, check_width, working_dtype
from .._core import heads
from .._core.block import Block
from .._core.components import Components
from .._core.engine import Wanted
from .._core.observations.exact import score_rows
from .._core.observations.redundant import with_common, without_redundant
from .._core.redundancy import CommonTerm
from .._fitting.scoring import Scorer
from .stored import Stored


class Scoring(Stored):
    def log_prob(self, X: Any) -> Array:
        """The log-density of each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N,), or for a batch (B, N)
        """
        return self._score(X, "log_density")

    def log_prob_each(self, X: Any) -> Array:
        """Each member's log-density of its own row, which is a density head's likelihood.

        Only shapes are checked: NaN in a row, or a covariance that is none, gives NaN.

        Parameters
        ----------
        X : array (B, D)

        Returns
        -------
        array (B,)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> means = [[[0.0]], [[5.0]]]
        >>> batch = ga.Mixture.from_logits([[0.0], [0.0]], means, [1.0, 1.0], "tied_spherical")
        >>> batch.log_prob_each([[0.0], [6.0]]).round(2)
        array([-0.92, -1.42])
        """
        if not self._batched:
            raise ValueError("log_prob_each needs a batch of mixtures. For one, call log_prob.")
        rows, stored = as_array(X, "X"), self._stored
        check_shape(rows, (len(self), self.n_features), "X, with one row for each member,")
        place = Place.of(rows)
        dtype = working_dtype(dtype_of(rows), place)
        with place.active():
            if self._is_plain and stored.factors is None and not self._redundancy:
                parts = self._log_weights, stored.means, stored.covariances, rows
                return heads.log_density_from_covariances(*[place.put(a, dtype) for a in parts])
            components = records.transfer(self._for_kept_columns()._components(), place, place.wide)
            block = Block(rows=place.put(rows, place.wide)[:, None, :])
            found = self._score_in_one_piece(components, block, "log_density", place.wide)
            return cast(found[:, 0], dtype)

    def responsibilities(self, X: Any) -> Array:
        """Each component's probability given each row.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background adds a last column.
        """
        return self._score(X, "responsibilities")

    def component_log_prob(self, X: Any) -> Array:
        """Each component's own log-density, without its weight. It is finite however far a row is.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)
            A background has no column.
        """
        with self._place.active():
            components = self._family.unweighted(self._for_kept_columns()._for_scoring())
        return self._score(X, "scores", components)

    def mahalanobis(self, X: Any) -> Array:
        """Each row's squared distance from each mean, by that covariance or a Student's scale.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)

        Returns
        -------
        array (N, K), or for a batch (B, N, K)

        Examples
        --------
        >>> import gmm_accel as ga
        >>> ga.Mixture([0.5, 0.5], [[-1.0], [1.0]], [1.0, 4.0], "spherical").mahalanobis([[3.0]])
        array([[16.,  1.]])
        """
        full = self._in_full()
        with self._place.active():
            components = full._family.for_distances(full._for_scoring())
        scores = full._changed(full._stored, redundancy=None)._score(X, "scores", components)
        with Place.of(scores).active():
            return at_least(-2 * scores, 0.0)

    def top_components(self, X: Any, k: int) -> tuple[Array, Array]:
        """Each row's most probable components, best first. Nothing N×K is held.

        Parameters
        ----------
        X : array (N, D), or for a batch also (B, N, D)
        k : int

        Returns
        -------
        indices : array (N, k), or for a batch (B, N, k)
            A background's is -1.
        responsibilities : array of the same shape
            Among all the components, so they sum to at most one.

        Examples
        --------
        >>> import gmm_accel as ga
        >>> three = ga.Mixture([0.2, 0.3, 0.5], [[0.0], [1.0], [9.0]], 1.0, "tied_spherical")
        >>> indices, probabilities = three.top_components([[0.5]], 2)
        >>> indices, probabilities.round(2)
        (array([[1, 0]]), array([[0.6, 0.4]]))
        """
        check_number("k", k, 1, whole=True)
        components = self._for_kept_columns()._components()
        if k > (most := components.n_scores):
            raise ValueError(f"k must be at most the number of components, {most}; got {k}.")
        top = self._score(X, int(k), components)
        with Place.of(top.indices).active():
            return components.public_labels(top.indices), top.responsibilities

    def _score(self, X: Any, wanted: Wanted, components: Components | None = None) -> Array:
        components = components or self._for_kept_columns()._components()
        if is_compiling():
            check_width(X.shape[-1], self.n_features, "Mixture")
            block = Block(rows=X if X.ndim == 3 and self._batched else X[None, ...])
            dtype = working_dtype(dtype_of(X), self._place)
            with self._place.active():
                results = self._score_in_one_piece(components.rounded(dtype), block, wanted, dtype)
        else:
            scorer = Scorer(components, "Mixture", redundancy=self._redundancy)
            results = scorer.batched(self._source(X), wanted)
        return records.apply(self._without_batch, results)

    def _score_in_one_piece(
        self, components: Components, block: Block, wanted: Wanted, dtype: str
    ) -> Array:
        if not (redundancy := self._redundancy):
            return score_rows(components, block, wanted, dtype)
        place = Place.of(block.rows)
        kept = block.rows * place.put(~redundancy.is_redundant[:, None, :], dtype)
        found = score_rows(
            without_redundant(components, redundancy), Block(rows=kept), wanted, dtype
        )
        if wanted == "responsibilities":
            return found
        return with_common(found, CommonTerm.of(redundancy, place).log_density(block, None, dtype))
