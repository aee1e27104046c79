"""A Gaussian mixture as a torch module, and rows that are spread over ranks."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import torch
import torch.distributed as dist
from torch import Tensor, distributions, nn

from ._arrays.place import Place, dtype_of, is_recorded
from ._arrays.random import RandomState, seed_for
from ._arrays.validation import check_number, check_width, working_dtype
from ._data.dataset import as_source, validation_source
from ._data.sharded import sharded
from ._data.sources import ArraySource, Deferred
from ._em.scoring import Scorer
from ._engines.recorded import score_recorded
from ._estimators.diagnosis import check_survived, report
from ._estimators.settings import (
    LikelihoodSettings,
    dataset_of,
    has_background,
    options_of,
    settings_for,
    spec_of,
    target_of,
)
from ._fit import Fit, computing, fit
from ._fit.online import check_step, online_step
from ._fit.watching import Progress
from ._mixture import Mixture, density_of, mixture_of
from ._model.block import Block
from ._model.components import Components, Wanted
from ._model.covariance import LOW_RANK, covariance_type_named
from ._model.density import Density
from ._model.forms import DENSE
from ._search.problem import Problem
from ._torch.parameters import FreeParameters, at_least_float32

__all__ = ["GaussianMixtureLayer", "sharded"]

_FEW_PRODUCTS = 2**22  # multiply-adds, which torch has made before an engine is prepared
_FIRST_LOADING = 0.1  # the length of each; at zero they would get no gradient


class GaussianMixtureLayer(FreeParameters):
    """A Gaussian mixture whose `forward` is the log-density of each row.

    Its parameters are unconstrained, so any optimiser keeps it a valid mixture:

    - `logits` (K,): the weights are their softmax.
    - `means` (K, D).
    - `factors`, shaped like scikit-learn's `precisions_cholesky_`. The diagonal holds logarithms,
      and nothing below it is read. For low rank it is (K, D), of the residual variances.
    - `loadings` (K, D, rank), for low rank only.

    Parameters
    ----------
    n_components, n_features : int
    covariance_type : str, default "full"
        "full", "tied", "diag", "spherical", "tied_diag", "tied_spherical" or "low_rank".
    rank : int, optional
        The factors of each "low_rank" component.
    device, dtype : optional

    Examples
    --------
    >>> import torch
    >>> from gmm_accel.torch import GaussianMixtureLayer
    >>> layer = GaussianMixtureLayer(1, 1).fit(torch.tensor([[-1.0], [1.0]]))
    >>> round(layer(torch.zeros(1)).item(), 3)
    -0.919
    """

    def __init__(
        self,
        n_components: int,
        n_features: int,
        covariance_type: str = "full",
        *,
        rank: int | None = None,
        device: Any = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        check_number("n_components", n_components, 1, whole=True)
        check_number("n_features", n_features, 1, whole=True)
        if not (kind := covariance_type_named(covariance_type)).linear:
            raise ValueError(
                f"The layer has no covariance_type={covariance_type!r}: gradient steps would leave "
                "its constraint. Fit a GaussianMixture, and call its mixture_.log_prob."
            )
        shape = kind.shape(n_components, n_features)
        self.n_components, self.n_features = n_components, n_features
        self.covariance_type = covariance_type
        self.logits = nn.Parameter(torch.empty(n_components, device=device, dtype=dtype))
        self.means = nn.Parameter(torch.empty(n_components, n_features, device=device, dtype=dtype))
        self.factors = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
        if kind is LOW_RANK:
            check_number('With covariance_type="low_rank", rank', rank, 1, whole=True)
            self.loadings = nn.Parameter(self.means.new_empty((*shape, rank or 0)))
        # For `update`: the weight seen so far, then each column's floor. They are the bits of
        # float64 numbers, kept as integers so that .half() does not round them.
        online = torch.empty(1 + n_features, device=device, dtype=torch.int64)
        self.register_buffer("_online", online)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """Equal weights, unit covariances and random means, with no rows seen."""
        nn.init.normal_(self.means)
        for tensor in (self.logits, self.factors, self._online):
            nn.init.zeros_(tensor)
        if self.rank:
            nn.init.normal_(self.loadings, std=_FIRST_LOADING / self.n_features**0.5)

    @property
    def rank(self) -> int | None:
        """The factors of each component of a low-rank layer, and otherwise None."""
        return self.loadings.shape[-1] if self._kind is LOW_RANK else None

    @classmethod
    def from_mixture(cls, mixture: Mixture) -> Self:
        """A layer with a copy of a mixture, in its dtype and on its device.

        Parameters
        ----------
        mixture : Mixture
            One, of normal components and with no background.

        Returns
        -------
        GaussianMixtureLayer
        """
        if not isinstance(mixture, Mixture) or mixture.batch_shape:
            raise TypeError("from_mixture takes one Mixture, such as model.mixture_ or batch[0].")
        if not density_of(mixture).is_normal:
            raise ValueError("The layer needs normal components, and no background.")
        density = density_of(mixture.to("torch")).in_full()
        size, means = (density.n_components, density.n_features), density.stored.means
        rank = getattr(density.family, "rank", None)
        layer = nn.utils.skip_init(
            cls, *size, density.kind.name, rank=rank, device=means.device, dtype=means.dtype
        )
        layer._assign(density.for_scoring(), 0.0, None)
        return layer

    def forward(self, x: Tensor) -> Tensor:
        """The log-density of each row.

        Parameters
        ----------
        x : tensor (..., D)

        Returns
        -------
        tensor (...)
        """
        return self._score(x, "log_density")

    def responsibilities(self, x: Tensor) -> Tensor:
        """Each component's probability given each row.

        Parameters
        ----------
        x : tensor (..., D)

        Returns
        -------
        tensor (..., K)
        """
        return self._score(x, "responsibilities")

    def sample(self, n: int = 1, random_state: RandomState = None) -> tuple[Tensor, Tensor]:
        """Draw rows, without gradients.

        Parameters
        ----------
        n, random_state
            As for `rsample`.

        Returns
        -------
        rows : tensor (n, D)
        labels : tensor (n,)
        """
        return self.mixture.sample(n, seed_for(random_state, Place.of(self.means)))

    def rsample(self, n: int = 1, random_state: RandomState = None) -> Tensor:
        """Draw rows whose gradients in `means` and `factors` are unbiased. None reach `logits`.

        Parameters
        ----------
        n : int, default 1
        random_state : int, Generator or RandomState, optional
            None follows ``torch.manual_seed``.

        Returns
        -------
        tensor (n, D)
        """
        return self.mixture.rsample(n, random_state)

    @property
    def mixture(self) -> Mixture:
        """The `Mixture` that the layer is just now. Gradients flow back through it."""
        logs, stored = self._stored(at_least_float32)
        stored = stored.replace(weights=logs.exp()).map(torch.clone)
        return mixture_of(Density(self._kind, stored, logs=logs))

    def distribution(self) -> distributions.MixtureSameFamily:
        """The same mixture as one of torch's own distributions.

        Returns
        -------
        torch.distributions.MixtureSameFamily
        """
        logs, stored = self._stored(at_least_float32)
        means, factors = stored.means[0], stored.factors[0]
        normals: distributions.Distribution
        if self.rank:
            normals = distributions.LowRankMultivariateNormal(
                means, self.loadings.to(means), factors**-2
            )
        elif stored.form is DENSE:
            normals = distributions.MultivariateNormal(means, scale_tril=DENSE.roots(factors))
        else:
            normals = distributions.Independent(distributions.Normal(means, 1 / factors), 1)
        choice = distributions.Categorical(logits=logs[0])
        return distributions.MixtureSameFamily(choice, normals)

    def fit(
        self,
        x: Any,
        *,
        sample_weight: Any = None,
        local: bool = False,
        group: Any = None,
        callback: Callable[[Progress], Any] | None = None,
        validation: Any = None,
        **settings: Any,
    ) -> Self:
        """Fit by EM, in place. With several ranks, all call this and fit their rows together.

        Parameters
        ----------
        x : tensor (..., D), or `batches`
        sample_weight : tensor (...), optional
        local : bool, default False
            Fit this rank's rows alone.
        group : ProcessGroup, optional
        callback, validation
            As for `GaussianMixture.fit`.
        **settings
            Those of `GaussianMixture`.

        Returns
        -------
        self
        """
        settings["random_state"] = seed_for(settings.get("random_state"), Place.of(self.means))
        checked = self._settings("fit", settings)
        spec = spec_of(checked)
        spec = spec if spec.sets_aside == "none" else replace(spec, sets_aside="expressible")
        source = as_source(self._given(x, sample_weight, local, group), target_of(checked))
        dataset, options = dataset_of(checked, source), options_of(checked, callback=callback)
        check_width(dataset.n_features, self.n_features, type(self).__name__)
        if checked.warm_start:
            previous = Density(self._kind, self._for_em(Place.of(self.means)))
            options = replace(options, previous=previous)
        if isinstance(validation, Tensor) and validation.ndim > 2:
            validation = validation.flatten(0, -2)
        if validation is not None:
            held_out = validation_source(validation, source, target_of(checked))
            options = replace(options, validation=held_out)
        report(result := fit(spec, dataset, options))
        seen = float(dataset.summary.weight[0])
        self._assign(result.density.in_full().for_scoring(), seen, result.floor)
        return self

    def update(
        self,
        x: Any,
        *,
        sample_weight: Any = None,
        step: float | None = None,
        local: bool = False,
        group: Any = None,
        **settings: Any,
    ) -> Self:
        """One step of online EM on a mini-batch, from the layer's parameters and in place.

        Parameters
        ----------
        x, sample_weight, local, group, **settings
            As for `fit`.
        step : float in (0, 1], optional
            As for `GaussianMixture.partial_fit`.

        Returns
        -------
        self
        """
        given = self._given(x, sample_weight, local, group)
        if not settings and given.weights is None and self._stepped_directly(given.rows, step):
            return self
        check_step(step)
        checked = self._settings("update", settings)
        spec, options = spec_of(checked), options_of(checked)
        dataset = dataset_of(checked, as_source(given, target_of(checked)))
        check_width(dataset.n_features, self.n_features, type(self).__name__)
        with computing(dataset, options):
            problem = Problem.of(spec, dataset, options)
            start = self._for_em(problem.parameter_place)
            run, history = online_step(problem, start, self._history(start), step)
            check_survived(Fit(problem, run, run.objective))
            self._assign(run.parameters, history.seen or 0.0, history.floor)
        return self

    def extra_repr(self) -> str:
        settings = f"covariance_type={self.covariance_type!r}"
        settings += f", rank={self.rank}" if self.rank else ""
        return f"{self.n_components}, {self.n_features}, {settings}"

    def _score(self, x: Tensor, wanted: Wanted) -> Tensor:
        self._check(x)
        rows, place = x.reshape(1, -1, self.n_features), Place("torch", x.device)
        with place.without_autocast():
            components = self._components()
            if _stays_in_torch(rows, components):
                dtype = working_dtype(dtype_of(x), place)
                result = score_recorded(components, rows, wanted, dtype, self._kind.isotropic)
            else:
                source = ArraySource(Block(rows=rows))
                result = Scorer(components, type(self).__name__).batched(source, wanted)
        return result.reshape((*x.shape[:-1], *result.shape[2:]))

    def _check(self, x: Tensor) -> None:
        if not isinstance(x, Tensor) or x.is_complex():
            raise TypeError(
                f"x must be a real tensor; got {getattr(x, 'dtype', '')} {type(x).__name__}."
            )
        if x.ndim == 0 or x.shape[-1] != self.n_features:
            raise ValueError(
                f"x must end in {self.n_features} features; its shape is {tuple(x.shape)}."
            )
        if x.device != self.means.device:
            raise ValueError(
                f"x is on device {x.device}, but the layer is on {self.means.device}. "
                "Move one with .to()."
            )

    def _given(self, x: Any, weights: Any, local: bool, group: Any) -> Block:
        """The rows and their weights, as an estimator takes them."""
        distributed = not local and dist.is_available() and dist.is_initialized()
        together = distributed and dist.get_world_size(group) > 1
        if isinstance(x, Tensor):
            if not together:  # there, a wrong shard must raise on every rank at once
                self._check(x)
            if x.ndim > 2:
                x = x.flatten(0, -2)
                weights = weights if weights is None else torch.as_tensor(weights).flatten()
            if together:
                return Block(rows=sharded(x, sample_weight=weights, group=group))
        elif not isinstance(x, Deferred):
            self._check(x)
        return Block(rows=x, weights=weights)

    def _settings(self, caller: str, given: dict[str, Any]) -> LikelihoodSettings:
        own: dict[str, Any] = {"covariance_type": self.covariance_type}
        own |= {"rank": self.rank} if self.rank else {}
        if fixed := given.keys() & {"covariance_type", "rank", "dof"}:
            raise TypeError(
                f"{caller} takes no {min(fixed)}, since the layer's own model is fixed."
            )
        settings = settings_for(caller, self.n_components, own | given)
        if has_background(settings):
            raise ValueError("The layer has no background. Fit a GaussianMixture for that.")
        return settings


def _stays_in_torch(rows: Tensor, components: Components) -> bool:
    """Otherwise an engine scores the rows, and names any value that is not finite."""
    if is_recorded(rows, components.means, components.constants, components.factors):
        return True
    work = rows.shape[1] * components.means.shape[1] * components.numbers_per_component
    return work <= _FEW_PRODUCTS and math.isfinite(rows.sum())
