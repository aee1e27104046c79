"""What "auto" does to keep a card that Triton mistreats from spoiling a fit."""

import warnings

import numpy as np
import pytest

from gmm_accel._arrays.place import Place
from gmm_accel._engines import selection
from gmm_accel._engines.portable import Portable
from tests.engines.test_triton import Both, mixture, torch

# Only if Triton is there.
from gmm_accel._engines.triton import Triton, chunk, halves, products, screen, tiles, trial, wide  # isort: skip

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning:triton")


@pytest.fixture
def auto(kernels, monkeypatch):
    """Makes the engine that "auto" gives a card, in a process that has not yet used it."""
    monkeypatch.setattr(trial, "_passed", set())
    monkeypatch.setattr(selection, "_failures", {})
    return lambda: selection.Guarded(Place.of(torch.empty(0, device=kernels)), Portable())


@pytest.fixture
def launched(kernels, monkeypatch):
    """The variant of each launch so far."""
    kind, variants = type(chunk.stage), []
    run = kind.run

    def record(kernel, *arguments, grid, **constants):
        types = tuple(getattr(value, "dtype", value is None) for value in arguments)
        variants.append((kernel.fn, types, tuple(constants.items())))
        return run(kernel, *arguments, grid=grid, **constants)

    monkeypatch.setattr(kind, "run", record)
    return variants


def test_sound_kernels_are_checked_once(kernels, auto, launched):
    counts = []
    for seed in range(2):
        engine = auto()
        Both(kernels, *mixture(2, 2, seed=seed), engine=engine).assert_same_sums()
        counts.append(len(launched))
    assert counts == [2, 3]
    assert engine.name == "triton"


@pytest.mark.parametrize(
    ("d", "k", "kind", "wanted", "asked"),
    [
        (9, 16, "full", None, {}),
        (1, 9, "full", None, {}),
        (9, 2, "full", "labels", {}),
        (9, 70, "diag", None, {"hard": True}),
        (9, 3, "diag", 2, {"precision": "centred"}),
        (9, 3, "full", None, {"sparse": True}),
        (9, 12, "diag", 8, {"sparse": True}),
        (9, 3, "tied", "responsibilities", {}),
        (3, 3, "diag", None, {"observation": "missing", "precision": "float32"}),
    ],
)
def test_a_trial_takes_every_kernel_of_the_real_pass(kernels, launched, d, k, kind, wanted, asked):
    components, block = mixture(d, k, kind)
    if "sparse" in asked:
        block = block.replace(candidates=np.zeros((1, 100, 8), "int32"))
    both = Both(kernels, components, block, engine=Triton(screened_work=0), **asked)
    trial.check(both.ours, both.on_device, wanted)
    tried = set(launched)
    both.ours.score(both.on_device, wanted) if wanted else both.ours.accumulate(both.on_device)
    assert set(launched) == tried


@pytest.fixture
def no_low_halves(kernels, monkeypatch):
    if kernels != "cpu":
        pytest.skip("a compiled kernel cannot be changed")
    exact = halves.split
    monkeypatch.setattr(halves, "split", lambda x: (exact(x)[0], exact(x * 0)[1]))


@pytest.mark.parametrize(
    ("d", "k", "kind", "wanted"),
    [
        (32, 4, "full", "labels"),
        (128, 4, "full", "log_density"),
        (256, 1, "full", None),
        pytest.param(300, 3, "tied", "log_density", marks=pytest.mark.thorough),
        pytest.param(768, 2, "diag", "log_density", marks=pytest.mark.thorough),
    ],
)
def test_lost_low_halves_are_caught_at_any_width(kernels, no_low_halves, d, k, kind, wanted):
    both = Both(kernels, *mixture(d, k, kind))
    with pytest.raises(trial.WrongResultError):
        trial.check(both.ours, both.on_device, wanted)


def test_a_kernel_that_is_slightly_wrong_is_caught_and_remembered(kernels, auto, no_low_halves):
    with pytest.warns(UserWarning, match="differs from the portable engine.*takes over"):
        Both(kernels, *mixture(9, 2), engine=auto()).assert_same_sums()
    with warnings.catch_warnings(action="error", category=UserWarning):
        Both(kernels, *mixture(9, 2), engine=(later := auto())).assert_same("log_density")
    assert later.name == "portable"


@pytest.mark.parametrize(
    ("module", "name", "wrong", "k", "kind", "wanted"),
    [
        pytest.param(
            screen, "ROUGHNESS", -1.0, 16, "full", "log_density", marks=pytest.mark.thorough
        ),
        (products, "_with_wild_terms", lambda terms, *_: terms, 2, "diag", "log_density"),
        (wide, "_misjudged", lambda *_: 0, 2, "full", None),
    ],
    ids=["a screen that drops pairs", "outliers left out", "no second try"],
)
def test_faults_in_rare_branches_are_caught(
    kernels, monkeypatch, module, name, wrong, k, kind, wanted
):
    if kernels != "cpu":
        pytest.skip("a compiled kernel cannot be changed")
    monkeypatch.setattr(module, name, wrong)
    both = Both(kernels, *mixture(9, k, kind), engine=Triton(screened_work=0))
    with pytest.raises(trial.WrongResultError):
        trial.check(both.ours, both.on_device, wanted)


def test_a_kernel_that_fails_hands_over_unless_it_was_named(kernels, auto, launched, monkeypatch):
    monkeypatch.setattr(tiles, "for_staging", lambda *_: tiles.Tile(128, 3))  # no power of two
    with pytest.warns(UserWarning, match="portable engine takes over") as caught:  # noqa: PT031
        for _ in range(2):
            Both(kernels, *mixture(9, 2), engine=auto()).assert_same_sums()
    assert len(caught) == len(launched) == 1
    with pytest.raises(Exception, match="power of 2"):
        Both(kernels, *mixture(9, 2)).assert_same_sums()


def test_running_out_of_memory_is_not_held_against_the_kernels(kernels, auto, monkeypatch):
    monkeypatch.setattr(trial, "check", lambda *_: np.empty(2**60, np.uint8))
    with pytest.raises(MemoryError):
        Both(kernels, *mixture(2, 2), engine=(engine := auto())).assert_same_sums()
    assert engine.name == "triton"
