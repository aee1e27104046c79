"""Steps that are queued without reading the device, shown without a GPU."""

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._arrays import cupy_only, records
from gmm_accel._arrays.place import Place
from gmm_accel._em import asynchronous, loop
from gmm_accel._em.fused import FusedSquarem, FusedStep
from gmm_accel._em.solvers import Squarem
from tests.helpers import KINDS, Backend, assert_same_fit, blobs, error, plain_em, start_for


@pytest.fixture
def cycles(monkeypatch):
    """Turns queueing on for the CPU when it is called, and gives each cycle's arguments."""
    monkeypatch.setattr("gmm_accel._engines.selection._has_native", lambda: False)  # as on a GPU

    def turn_on():
        seen, cycle = [], asynchronous.cycle
        monkeypatch.setattr(asynchronous, "reading_waits", lambda place: True)
        monkeypatch.setattr(
            asynchronous, "cycle", lambda *given: seen.append(given) or cycle(*given)
        )
        return seen

    return turn_on


def assert_queueing_changes_nothing(fit, cycles, tolerance=1e-12):
    ordinary, seen = fit(), cycles()
    queued = fit()
    assert seen
    assert_same_fit(queued, ordinary, tolerance)
    assert error(np.array(queued.lower_bounds_), np.array(ordinary.lower_bounds_)) <= tolerance
    return [
        solver.step.precision(solver.step.components(start)[0], guess)
        for solver, start, guess in seen
    ]


@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize("kind", ["full", "tied", "diag"])
def test_the_iterates_are_those_of_ordinary_steps(cycles, kind, accelerate):
    X, _ = blobs()
    model = lambda: plain_em(start_for(X, 3, kind), kind, 20, accelerate=accelerate).fit(X)  # noqa: E731
    assert len(assert_queueing_changes_nothing(model, cycles)) >= 5


def test_a_default_fit_has_the_same_short_runs_and_end(cycles):
    X, _ = blobs(k=4, gap=5)
    assert_queueing_changes_nothing(
        lambda: ga.GaussianMixture(4, random_state=0).fit(X), cycles, 1e-9
    )


def test_a_covariance_under_the_floor_is_left_to_ordinary_steps(cycles):
    X, groups = blobs()
    X[:, 2] = X[:, 0] + 5 * groups
    rows = Backend("array_api_strict", "device1")(X)  # the host's M step always lifts at once
    model = lambda: plain_em(start_for(X, 3), passes=15, reg_covar="auto").fit(rows)  # noqa: E731
    assert_queueing_changes_nothing(model, cycles, 1e-9)


def test_products_widen_as_the_groups_draw_apart(cycles):
    X = blobs(gap=100)[0].astype("float32")
    model = lambda: plain_em(start_for(X, 3, "diag"), "diag", 15, engine="portable").fit(X)  # noqa: E731
    precisions = assert_queueing_changes_nothing(model, cycles, 1e-6)
    assert [precisions[0], precisions[-1]] == ["float32", "float64"]


def test_members_of_a_batch_stop_where_they_would_have(cycles):
    tables = np.stack([blobs(n=200, gap=gap, seed=gap)[0] for gap in (2, 3, 5, 9, 20)])
    ordinary, seen = ga.fit_batch(tables, 3, random_state=0), cycles()
    queued = ga.fit_batch(tables, 3, random_state=0)
    assert seen
    assert np.array_equal(queued.n_iter, ordinary.n_iter)
    assert error(queued.mixture.means, ordinary.mixture.means) < 1e-9


# Beside reading a value, these make a card wait, or upload from the host.
WAITING = {"_linalg_check_errors", "_linalg_eigh", "_linalg_svd", "lift_fresh", "nonzero"}
MODELS = [
    *[("portable", 3, {"covariance_type": kind}) for kind in KINDS[:4]],
    ("portable", 4, {"covariance_type": "low_rank", "rank": 1}),
    ("portable", 3, {"prior": ga.Prior()}),
    ("portable", 3, {"shrinkage": 0.1, "fixed": ("means",)}),
    ("triton", 2, {}),
    ("triton", 8, {"background": True}),
    *[("triton", 9, {"covariance_type": kind}) for kind in ("full", "tied", "diag")],
    *[("fused", 9, {"covariance_type": kind}) for kind in ("full", "diag")],
]


@pytest.mark.parametrize(("engine", "d", "settings"), MODELS, ids=str)
def test_a_cycle_reads_no_value_on_the_host(monkeypatch, engine, d, settings):
    """Fake tensors have shapes and no values, so that reading one raises."""
    torch = pytest.importorskip("torch")
    from torch._subclasses.fake_tensor import FakeTensorMode

    class Begun(Exception):
        pass

    def stop(solver, parameters):
        raise Begun(solver.step, parameters)

    X, k = blobs(n=400, d=d)[0].astype("float32"), 16 if engine == "triton" and d > 2 else 2
    model = ga.GaussianMixture(k, means_init=X[:k], engine="portable", **settings)
    monkeypatch.setattr(loop, "asynchronous", stop)
    monkeypatch.setattr(
        "gmm_accel._search.problem._parameter_place", lambda *_: Place.of(torch.empty(0))
    )
    with pytest.raises(Begun) as begun:
        model.fit(torch.tensor(X))
    step, parameters = begun.value.args
    assert not step.rule.waits
    if engine != "portable":
        pytest.importorskip("triton")
        from gmm_accel._engines.triton import Triton
        from gmm_accel._engines.triton.chunk import stage

        monkeypatch.setattr(type(stage), "run", lambda *_, **__: None)  # a launch does not wait
        step.data.engine.first = Triton(screened_work=0)

    class Watched(FakeTensorMode):
        def dispatch(self, operation, *arguments, **options):
            assert operation.__name__.partition(".")[0] not in WAITING
            return super().dispatch(operation, *arguments, **options)

    with Watched(allow_non_fake_inputs=True) as mode:
        parameters = records.apply(mode.from_tensor, parameters)
        step = FusedStep(step.data, step.rule) if engine == "fused" else step
        solver = (FusedSquarem if engine == "fused" else Squarem)(step, parameters)
        done = asynchronous.cycle(solver, parameters, 0.0)
        assert done.diagnostics.shape == (3, 1, 5)
        assert {part.dtype for part in records.arrays(done)} == {torch.float64}
        with pytest.raises(RuntimeError):
            step(parameters)  # the ordinary step does read one


def test_the_legacy_stream_stands_in_for_a_per_thread_one_in_dlpack():
    class Exporter:
        def __dlpack__(self, **options):
            return options

    asked = [cupy_only.Importable(Exporter()).__dlpack__(stream=s, copy=False) for s in (2, 77)]
    assert asked == [{"stream": 1, "copy": False}, {"stream": 77, "copy": False}]
    assert np.from_dlpack(cupy_only.Importable(np.arange(3))).tolist() == [0, 1, 2]
