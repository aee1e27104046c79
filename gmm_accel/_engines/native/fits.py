"""A batch of fits that the kernels iterate by themselves: E step, M step, SQUAREM and stopping."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from ..._model.block import Block
from ..._model.components import FARTHEST, FITTING_CUT
from ..._model.covariance import COVARIANCE_TYPES, CovarianceType
from ..._model.forms import DENSE
from ..._model.parameters import Parameters
from ..._model.statistics import SAFE_SHIFT
from ..threads import in_order
from . import interface
from .arrangement import products_pay
from .blocks import crossing
from .interface import Status, checked, laid_out
from .library import kernels
from .tasks import CALL_WORK, count_tasks, pair_work, split

# The types whose M step the kernels have. They are matched by class and fields, under any name.
KNOWN_TYPES = (
    "EII", "VII", "EEI", "VEI", "EVI", "VVI", "EEE", "VEE", "EVE", "VVE", "EEV", "VEV", "EVV", "VVV"
)  # fmt: skip
_LETTERS = {replace(COVARIANCE_TYPES[name], name=""): name for name in KNOWN_TYPES}

# One thread makes each member's passes. That beats a pass on all the threads while it costs less
# than Python's overhead in that one, which is about so many multiply-adds.
_MOST_WORK = 2**25
# The M step is not vectorised across rows. These are its costs for each D³, in the same units.
_FACTORISING, _FINDING_AXES = 20, 600
_TRIAL = _FULL_PATH = 3  # SQUAREM needs three iterates, and the trial has the slot after them


def knows(kind: CovarianceType) -> bool:
    return replace(kind, name="") in _LETTERS


def pays(kind: CovarianceType, parameters: Parameters, n_rows: int) -> bool:
    """Judged by the sizes alone, so that the threads never change the bits."""
    batch, k, d = parameters.means.shape
    work = _pass_work(kind, k, d, n_rows)
    if kind.shared and kind.form is DENSE and products_pay(k, d):
        work *= batch  # these passes are centred, so each member wastes nearly all of its work
    return work <= _MOST_WORK


def _pass_work(kind: CovarianceType, n_components: int, n_columns: int, n_rows: int) -> int:
    dense, letters = kind.form is DENSE, _LETTERS[replace(kind, name="")]
    has_own_axes = letters[1] != letters[2]  # the shape and the orientation are not held alike
    cost = _FINDING_AXES if has_own_axes else _FACTORISING
    m_step = cost * (n_columns + 4) ** 3 if dense else 100 * _FACTORISING * n_columns
    return n_components * (n_rows * pair_work(n_columns, dense) + m_step)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to fit, as ``kernels/interface.h`` describes it."""

    kind: CovarianceType
    dtype: str  # of the passes
    weight: np.ndarray  # (G,)
    accelerate: bool
    first_max_step: float
    ridge: float
    floor: np.ndarray | None  # (G, D)
    relative_floor: float
    n_rows: np.ndarray | None  # (G,)
    inflation: float
    enough_rows: int
    aitken: bool
    tol: float
    noise: float = 0.0
    negligible: float = 0.0


class Fits:
    """Member b reads data set b mod G. The arrays here are those that the kernels write to."""

    def __init__(
        self, block: Block, settings: Settings, start: Parameters,
        trace: np.ndarray, passes: np.ndarray, status: np.ndarray, n_jobs: int | None,
    ) -> None:  # fmt: skip
        (batch, k, d), kind = start.means.shape, settings.kind
        matrices = (1 if kind.shared else k, *[d] * kind.form.axes)
        self._shapes = {"weights": (k,), "means": (k, d), "covariances": matrices}
        self._shapes["factors"] = matrices
        self._size = sum(math.prod(shape) for shape in self._shapes.values())
        self._slots = np.empty((batch, _TRIAL + 1, self._size))
        self._slots[:, 0] = self._flat(start)
        self._max_step, self._repair = np.full(batch, settings.first_max_step), np.empty((batch, 3))
        self._path_length, self.trace = np.ones(batch, np.int64), trace.copy()
        self.passes, self.status = passes.astype(np.int64), status.astype(np.int64)

        self._rows = crossing(block, settings.dtype, d)
        self._settings = _crossing_settings(settings, self._rows.n_sets, k, d)
        self._kernel, self._n_jobs = kernels(settings.dtype).gmm_iterate, n_jobs
        self._work = _pass_work(kind, k, d, block.n_rows)

    @property
    def passes_in_a_call(self) -> int:
        """The most that one member should be asked for at once."""
        return max(1, CALL_WORK // self._work)

    @property
    def parameters(self) -> Parameters:
        """Each member's latest."""
        return self._unflat(self._slots[np.arange(len(self._slots)), self._path_length - 1])

    @property
    def extrapolating(self) -> np.ndarray:
        """The members (B,) whose present pass begins beyond their path."""
        return self._path_length == _FULL_PATH

    def advance(self, until: int) -> np.ndarray:
        """Iterate each member until it has made so many passes in all, or ends, or needs a repair.

        Returns those that need one.
        """
        until = int(until)  # a user's small NumPy integer could wrap around in the sizes below
        running = (self.status == Status.RUNNING) | (self.status == Status.REPAIRED)
        members = np.flatnonzero(running & (self.passes < until)).astype(np.int64)
        fits = self._crossing(until)

        def work(some: np.ndarray) -> None:
            listed = checked(some, "int64", some.shape)
            self._kernel(self._rows, self._settings, fits, listed, len(some), until)

        total = int((until - self.passes[members]).sum()) * self._work
        n_tasks = min(len(members), max(count_tasks(total), -(-total // CALL_WORK)))
        list(in_order(work, [members[span] for span in split(len(members), n_tasks)], self._n_jobs))
        return np.flatnonzero(self.status == Status.NEEDS_REPAIR)

    def handed_back(self, members: np.ndarray) -> Parameters:
        """Where the steps that need a repair begin."""
        return self._unflat(self._slots[members, _TRIAL])

    def take_repaired(self, members: np.ndarray, updated: Parameters, found: np.ndarray) -> None:
        """Give the results of those steps, with which the next `advance` goes on.

        `found` (M, 3) has each one's objective, whether it failed, and whether it restarted.
        """
        self._slots[members, _TRIAL] = self._flat(updated)
        self._repair[members] = found
        self.status[members] = Status.REPAIRED

    def _crossing(self, until: int) -> interface.Fits:
        batch, width = len(self._slots), max(until + 1, self.trace.shape[1])
        if missing := width - self.trace.shape[1]:
            self.trace = np.concatenate([self.trace, np.full((batch, missing), np.nan)], axis=1)
        arrays = {
            "parameters": (self._slots, "float64", (batch, _TRIAL + 1, self._size)),
            "path_length": (self._path_length, "int64", (batch,)),
            "max_step": (self._max_step, "float64", (batch,)),
            "trace": (self.trace, "float64", (batch, width)),
            "passes": (self.passes, "int64", (batch,)),
            "status": (self.status, "int64", (batch,)),
            "repair": (self._repair, "float64", (batch, 3)),
        }
        return interface.Fits(**{name: checked(*own, written=True) for name, own in arrays.items()})

    def _flat(self, parameters: Parameters) -> np.ndarray:
        batch = len(parameters.means)
        parts = [getattr(parameters, name).reshape(batch, -1) for name in self._shapes]
        return np.concatenate(parts, axis=1)

    def _unflat(self, flat: np.ndarray) -> Parameters:
        parts: dict[str, Any] = {}
        start = 0
        for name, shape in self._shapes.items():
            stop = start + math.prod(shape)
            parts[name], start = flat[:, start:stop].reshape(-1, *shape), stop
        return Parameters(**parts)


def _crossing_settings(settings: Settings, n_sets: int, k: int, d: int) -> interface.Settings:
    volume, shape, orientation = _LETTERS[replace(settings.kind, name="")].encode()
    floor, n_rows, dtype = settings.floor, settings.n_rows, settings.dtype
    if n_rows is not None:
        n_rows = laid_out(np.broadcast_to(n_rows, n_sets), "float64")
    if floor is not None:
        floor = laid_out(np.broadcast_to(floor, (n_sets, d)), "float64")
    return interface.Settings(
        volume=volume, shape=shape, orientation=orientation, n_components=k, n_columns=d,
        accelerate=bool(settings.accelerate), aitken=settings.aitken,
        tol=settings.tol, noise=settings.noise, negligible=settings.negligible,
        cut=FITTING_CUT[dtype], farthest=FARTHEST[dtype], safe_shift=SAFE_SHIFT[dtype],
        ridge=settings.ridge, relative_floor=settings.relative_floor,
        floor=checked(floor, "float64", (n_sets, d)),
        n_rows=checked(n_rows, "float64", (n_sets,)), enough_rows=settings.enough_rows,
        inflation=settings.inflation, weight=checked(settings.weight, "float64", (n_sets,)),
    )  # fmt: skip
