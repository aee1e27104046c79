"""The native engine: fused, vectorised C++ kernels, run on the CPU's threads."""

from dataclasses import dataclass

from ..._arrays.place import Place
from ..._core.parameters import Components
from ..._core.statistics import Request
from ..base import Pass
from .exact import ExactPass
from .sparse import SparsePass


@dataclass(frozen=True)
class Native:
    n_jobs: int | None = None
    name: str = "native"  # or "numba", if that is what it was asked for by

    def supports(self, components: Components, request: Request) -> bool:
        if request.sparse:
            extras = components.projections, components.dof, components.background
            plain = all(part is None for part in extras) and components.means.shape[0] == 1
            return plain and not (request.pooled or request.noisy or request.gaps or request.hard)
        return components.projections is None

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        if request.sparse:
            return SparsePass(components, request, self.n_jobs)
        return ExactPass(components, request, place, self.n_jobs)
