"""Forwards for callers that do not use a `Density` yet."""

from .._model.redundancy import Redundancy
from . import Mixture, density_of, mixture_of


def with_redundancy(plain: Mixture, redundancy: Redundancy | None) -> Mixture:
    return mixture_of(density_of(plain).replace(redundancy=redundancy)) if redundancy else plain


def redundancy_of(mixture: Mixture) -> Redundancy | None:
    return density_of(mixture).redundancy
