"""Triton as "auto" uses it: checked at first use, and given up for the process if it fails."""

import sys
import warnings
from collections.abc import Callable, Hashable
from functools import cached_property
from typing import TYPE_CHECKING, TypeVar

from .._arrays.backends import device_name
from .._arrays.place import Array, Place
from .._model.block import Block
from .._model.components import Components, Engine, Pass, Wanted
from .._model.statistics import Request, Statistics

if TYPE_CHECKING:
    from .triton import Triton, TritonPass

T = TypeVar("T")

_passed: set[tuple[str, Hashable]] = set()  # kernel variants, each with its device
_failures: dict[str, str] = {}  # by device


def failure(place: Place) -> str | None:
    """How Triton failed on this device, earlier in this process."""
    return _failures.get(device_name(place.device))


class Guarded:
    def __init__(self, place: Place, fallback: Engine) -> None:
        self._place, self.fallback = place, fallback

    @property
    def name(self) -> str:
        return self.fallback.name if failure(self._place) else "triton"

    @cached_property
    def triton(self) -> "Triton":
        from .triton import Triton  # a broken install may fail even here

        return Triton()

    def supports(self, components: Components, request: Request) -> bool:
        return bool(_attempt(self._place, lambda: self.triton.supports(components, request)))

    def prepare(self, components: Components, request: Request, place: Place) -> Pass:
        return _Pass(self, components, request, place)


class _Pass:
    def __init__(
        self, engine: Guarded, components: Components, request: Request, place: Place
    ) -> None:
        self._engine, self._place, self._given = engine, place, (components, request, place)

    def accumulate(self, block: Block) -> Statistics:
        found = _attempt(self._place, lambda: self._checked(block, None).accumulate(block))
        return self._fallback.accumulate(block) if found is None else found

    def score(self, block: Block, wanted: Wanted) -> Array:
        found = _attempt(self._place, lambda: self._checked(block, wanted).score(block, wanted))
        return self._fallback.score(block, wanted) if found is None else found

    @cached_property
    def _fused(self) -> "TritonPass":
        return self._engine.triton.prepare(*self._given)

    @cached_property
    def _fallback(self) -> Pass:
        return self._engine.fallback.prepare(*self._given)

    def _checked(self, block: Block, wanted: Wanted | None) -> "TritonPass":
        variant = device_name(self._place.device), self._fused.variant(block, wanted)
        if variant not in _passed:
            from .trial import check

            check(self._fused, block, wanted)
            _passed.add(variant)
        return self._fused


def _attempt(place: Place, work: Callable[[], T]) -> T | None:
    """The result of some work with Triton, or None if Triton has been given up here."""
    if failure(place):
        return None
    try:
        return work()
    except Exception as error:  # compilers, drivers and imports share no narrower class
        if not _is_tritons_fault(error, place):
            raise
        cause = f"{type(error).__name__}: {error}"
        if _failures.setdefault(device_name(place.device), cause) is cause:  # once among threads
            warnings.warn(
                f"The Triton kernels failed ({cause}), so the portable engine takes over for the "
                "rest of this process. Pass engine='portable' to silence this.",
                stacklevel=2,
            )
    return None


def _is_tritons_fault(error: Exception, place: Place) -> bool:
    """A full card says nothing about the kernels, nor does a graph that cannot be captured."""
    torch = sys.modules.get("torch")
    if isinstance(error, MemoryError) or (torch and isinstance(error, torch.OutOfMemoryError)):
        return False
    return not (torch and place.is_cuda and torch.cuda.is_current_stream_capturing())
