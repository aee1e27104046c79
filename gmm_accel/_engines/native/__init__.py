"""The native engine: fused, vectorised C++ kernels, run on the CPU's threads."""

from dataclasses import dataclass

from ..._arrays.place import Place
from ..._model.components import Components, Pass
from ..._model.families.gaussian import GaussianComponents
from ..._model.families.student import MarginalStudent, StudentComponents
from ..._model.statistics import Request
from .exact import ExactPass
from .sparse import SparsePass

# The components and observations that have kernels. Each allows weights and labels, and all but
# incomplete rows allow a background.
_KERNELS = {
    (GaussianComponents, "exact"),
    (GaussianComponents, "missing"),
    (GaussianComponents, "noisy"),
    (GaussianComponents, "incomplete"),
    (StudentComponents, "exact"),
    (MarginalStudent, "exact"),
}
_SPARSE_KERNELS = {(GaussianComponents, "exact")}


@dataclass(frozen=True)
class Native:
    n_jobs: int | None = None
    name = "native"

    def supports(self, components: Components, request: Request) -> bool:
        pair = type(components), request.observation
        if not request.sparse:
            return pair in _KERNELS
        is_one_mixture = components.means.shape[0] == 1 and components.background is None
        return pair in _SPARSE_KERNELS and is_one_mixture and not (request.pooled or request.hard)

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        if request.sparse:
            return SparsePass(components, request, place, self.n_jobs)
        return ExactPass(components, request, place, self.n_jobs)
