"""Count the host's work for a GPU without one, with torch's CPU tensors standing in for a card's.

    python -m tests.stand_in ROWS COLUMNS COMPONENTS TYPE

The triton engine's host code runs, and its launches are recorded but not run. The native engine
supplies the results. So this shows how much work is asked for, and not whether a kernel runs.
"""

import inspect
import sys
from collections import Counter, defaultdict
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from traceback import walk_stack
from unittest.mock import patch

import numpy as np
import torch
from torch.utils._python_dispatch import TorchDispatchMode, _disable_current_modes
from triton.backends.compiler import GPUTarget
from triton.compiler import make_backend
from triton.runtime.jit import JITFunction, create_function_from_signature

import gmm_accel as ga
from gmm_accel._arrays import place, records
from gmm_accel._arrays.place import HOST, Place
from gmm_accel._em import fused
from gmm_accel._em.solvers import Squarem
from gmm_accel._em.step import Step
from gmm_accel._engines import selection
from gmm_accel._engines.portable import Portable
from gmm_accel._engines.triton import TritonPass, chunk, trial

_PACKAGE = Path(ga.__file__).parent
# torch's operations that launch nothing, beside views; and those that wait for the card.
_FREE = {"empty", "empty_like", "empty_strided", "new_empty", "lift_fresh", "_unsafe_view"}
_FREE |= {"detach", "alias", "promote_types", "result_type", "is_pinned"}
_WAITING = {"_local_scalar_dense", "is_nonzero", "item", "nonzero", "masked_select"}
_WAITING |= {"_linalg_check_errors", "_linalg_eigh"}
_BACKEND = make_backend(GPUTarget("cuda", 90, 32))


class Card(TorchDispatchMode):
    """`counts` has "operations", "launches", "waits", "passes", and "bytes" downloaded.

    An upload counts as an operation. First-use checks count only among the `checked` binaries.
    """

    def __init__(self, by_line=False):
        super().__init__()
        self.counts, self.lines = Counter(), defaultdict(Counter) if by_line else None
        self.launched, self.checked, self.largest_download = set(), set(), 0
        self._is_quiet = self._is_checking = False

    @property
    def work(self):
        return self.counts["operations"] + self.counts["launches"]

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.__name__.partition(".")[0]
        if name in _WAITING:
            self._count("waits")
        elif not (function.is_view or name in _FREE):
            self._count("operations")
        return function(*arguments, **options or {})

    def _count(self, what, amount=1):
        if self._is_quiet:
            return
        self.counts[what] += amount
        if self.lines is not None:
            self.lines[what][_caller()] += amount

    @contextmanager
    def _quiet(self, checking=False):
        before = self._is_quiet, self._is_checking
        self._is_quiet, self._is_checking = True, checking or self._is_checking
        try:
            with _disable_current_modes():
                yield
        finally:
            self._is_quiet, self._is_checking = before

    def patches(self):
        download, adopt = place._on_host, Place._adopt
        accumulate, score, choose = TritonPass.accumulate, TritonPass.score, selection.choose_engine

        def downloaded(array, origin):
            if origin.backend == "torch":
                self._count("waits")
                self._count("bytes", array.nbytes)
                if not self._is_quiet:
                    self.largest_download = max(self.largest_download, array.nbytes)
            return download(array, origin)

        def adopted(to, array, origin, dtype):
            adopted = adopt(to, array, origin, dtype)
            return adopted.clone() if to.backend == "torch" else adopted  # a new allocation

        def launch(kernel, *arguments, grid, warmup, **options):
            self._count("launches")
            with self._quiet():
                binary = kernel.fn, *map(str, _binder(kernel.fn)(*arguments, **options)[1:])
            (self.checked if self._is_checking else self.launched).add(binary)

        def checked(check, *arguments):
            with self._quiet(checking=True), patch.object(trial, "compare", lambda *_: None):
                return check(*arguments)

        def summed(own, block):
            self._count("passes")
            results = accumulate(own, block)
            with self._quiet():
                return records.apply(_filled, results, _right(own).accumulate(_on_host(block)))

        def scored(own, block, wanted):
            self._count("passes")
            score(own, block, wanted)
            with self._quiet():
                return records.apply(own.place.put, _right(own).score(_on_host(block), wanted))

        def as_portable(own, portable, name):
            """The fused method is counted, and the portable one gives the result."""
            counted, right = getattr(own, name), getattr(portable, name)

            def both(*arguments):
                results = counted(*arguments)
                with self._quiet():
                    return records.apply(_filled, results, right(*arguments))

            return patch.object(own, name, both)

        def chosen(name, where, n_jobs=None):
            if not where.is_gpu or name != "auto":
                return choose(name, where, n_jobs)
            return selection.Choice(selection.Guarded(where, Portable(1)), Portable(1))

        yield patch.object(Place, "is_cpu", property(lambda own: own.backend == "numpy"))
        yield patch.object(place, "_on_host", downloaded)
        yield patch.object(Place, "_adopt", adopted)
        yield patch.object(type(chunk.stage), "run", launch)
        yield patch.multiple(trial, check=partial(checked, trial.check), _passed=set())
        yield patch.multiple(fused, check=partial(checked, fused.check), _checked=set())
        for name in "components", "estimates", "m_step":
            yield as_portable(fused.FusedStep, Step, name)
        yield as_portable(fused.FusedSquarem, Squarem, "proposal")
        yield patch.multiple(TritonPass, accumulate=summed, score=scored)
        yield patch.multiple(selection, _failures={}, _is_tritons_fault=lambda *_: 0)
        for name, module in list(sys.modules.items()):
            if name.startswith("gmm_accel") and vars(module).get("choose_engine") is choose:
                yield patch.object(module, "choose_engine", chosen)
        # No kernel fills the scratch memory, from which the host code takes indices.
        yield patch.object(torch, "empty", self._zeros)

    def _zeros(self, *arguments, **options):
        with self._quiet():
            return torch.zeros(*arguments, **options)


@contextmanager
def standing_in(by_line=False):
    """A context in which CPU tensors take the GPU's branches. It gives the `Card` that counts."""
    card = Card(by_line)
    with ExitStack() as stack:
        for each in card.patches():
            stack.enter_context(each)
        yield stack.enter_context(card)


def rows_for(n, d, k, gap=8):
    """Groups whose centres lie about `gap` deviations from the origin, in float32."""
    rng = np.random.default_rng(0)
    centres = (rng.normal(size=(k, d)) * gap / d**0.5).astype("float32")
    rows = rng.standard_normal((n, d), "float32") + centres[rng.integers(k, size=n)]
    return torch.from_numpy(rows).clone()


@cache
def _binder(function):
    """Triton's own function from a launch's arguments to what decides its binary."""
    kernel = next(
        value for value in function.__globals__.values() if getattr(value, "fn", None) is function
    )
    if not isinstance(kernel, JITFunction):  # the interpreter's, which keeps the same options
        kernel = JITFunction(function, **kernel.kwargs)
    return create_function_from_signature(kernel.signature, kernel.params, _BACKEND)


def _filled(array, values):
    """The kernels' own result, whose layout decides whether later code must copy it."""
    array[...] = Place.of(array).put(values)
    return array


def _on_host(tree):
    return records.apply(HOST.put, tree)


def _right(own):
    components, request = _on_host(own.method.components), own.method.request
    request = replace(request, centres=_on_host(request.centres))
    return selection.choose_engine("auto", HOST).prepare(components, request, HOST)


def _caller():
    """The package's innermost line, outside its general helpers."""
    for frame, line in walk_stack(inspect.currentframe()):
        file = Path(frame.f_code.co_filename)
        if file.is_relative_to(_PACKAGE) and "_arrays" not in file.parts:
            return f"{file.relative_to(_PACKAGE)}:{line} {frame.f_code.co_name}"
    return "elsewhere"


def main():
    *sizes, kind = sys.argv[1:]
    n, d, k = map(int, sizes)
    rows = rows_for(n, d, k)
    with standing_in(by_line=True) as card:
        ga.GaussianMixture(k, covariance_type=kind, random_state=0).fit(rows)
    for what, total in card.counts.items():
        print(f"{total:,} {what}")
        for line, count in card.lines[what].most_common(40):
            print(f"{count:>14,}  {line}")
    print(len(card.launched), "binaries, of which", len(card.launched - card.checked), "unchecked")


if __name__ == "__main__":
    main()
