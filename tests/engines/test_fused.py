"""The kernels of the M step and of SQUAREM, held to the portable code."""

from dataclasses import replace

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel._arrays import records
from gmm_accel._arrays.place import Place
from gmm_accel._data.sources import ArraySource
from gmm_accel._em import fused
from gmm_accel._em.floor import Floor
from gmm_accel._em.fused import FusedSquarem, FusedStep
from gmm_accel._em.passes import Data, Uneven
from gmm_accel._em.rule import Rule
from gmm_accel._em.solvers import Squarem
from gmm_accel._em.step import Step
from gmm_accel._engines import selection
from gmm_accel._model.block import Block
from gmm_accel._model.covariance import COVARIANCE_TYPES
from gmm_accel._model.families.gaussian import Gaussian
from gmm_accel._model.parameters import Parameters
from tests.helpers import assert_same_fit, blobs, error, host, plain_em, start_for

torch = pytest.importorskip("torch")
KINDS = ["full", "diag", "spherical"]


def steps(device, X, kind, floor=1e-4, **settings):
    """The fused step and the portable one, both on the portable engine's passes."""
    rows, kind = torch.tensor(X[None], device=device), COVARIANCE_TYPES[kind]
    place = Place.of(rows)
    engine = selection.choose_engine("portable", place)
    data = Data(ArraySource(Block(rows=rows)), engine, np.array([len(X)], float))
    data = replace(data, uneven=settings.pop("uneven", None))
    if floor:
        absolute = place.put(np.full((1, 1, X.shape[1]), floor))
        settings["floor"] = Floor.of(absolute, X.dtype.name, kind)
        settings["n_rows"] = place.put(data.weight[None])
    rule = Rule(family=Gaussian(kind), **settings)
    return FusedStep(data, rule), Step(data, rule)


def spheres(step, means, variance=1.0):
    form, (k, d) = step.rule.family.form, means.shape
    covariances = form.from_diagonal(np.full((1, k, d), variance))
    return Parameters(
        weights=np.full((1, k), 1 / k),
        means=means[None].astype(float),
        covariances=covariances,
        factors=form.factorise(covariances)[0],
    ).map(step.data.source.layout.place.put)


def assert_same(found, right, tolerance=1e-11):
    for own, wanted in zip(records.arrays(found), records.arrays(right), strict=True):
        assert np.allclose(host(own), host(wanted), rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("n", "d", "settings"), [(300, 3, {}), (10, 9, {}), (60, 4, {"floor": 0, "ridge": 0.1})]
)
def test_a_step_is_the_portable_one(kernels, kind, n, d, settings):
    X = blobs(n=n, d=d)[0]
    ours, theirs = steps(kernels, X, kind, **settings)
    start = spheres(ours, X[:3])
    assert_same(*(step.m_step(step.e_step(start)) for step in (ours, theirs)))


def troubled(name):
    """Rows, first means and their variance, settings, and the flag that they must raise."""
    X, labels = blobs(n=300, gap=12)
    X = X.astype("float32")
    flat = np.column_stack([X[:, :2], X[:, 0]])
    return {
        "empty": (X, X[:3] + np.array([[0], [0], [1e3]]), 1.0, {}, "needs_repair"),
        "fading": (X, X[:3] + np.array([[0], [0], [50]]), 1.0, {"fades": True}, "needs_repair"),
        "under the floor": (flat, flat[:3], 1.0, {}, "needs_repair"),
        "singular": (X * [1, 1, 0], X[:3], 1.0, {"floor": 0}, "needs_repair"),
        "far": (X + 100, X[:3], 1e4, {}, "needs_recentring"),
        "separated": (X + 1e3 * labels[:, None].astype("float32"), X[:3] + np.c_[[0, 1e3, 2e3]],
                      4e4, {}, "needs_recentring"),
        "uneven": (X, X[:3], 1.0, {"uneven": Uneven(0.2)}, "needs_sizes"),
    }[name]  # fmt: skip


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        (name, kind)
        for name in ("empty", "fading", "singular", "far", "uneven")
        for kind in KINDS[:2]
    ]
    + [("under the floor", "full"), ("separated", "diag")],
)
@pytest.mark.filterwarnings("ignore:invalid value")  # in the interpreter
def test_the_diagnostics_raise_the_portable_flags(kernels, name, kind):
    X, means, variance, settings, flag = troubled(name)
    ours, theirs = steps(kernels, X, kind, **settings)
    start = spheres(ours, means, variance)
    found, right = (step.m_step(step.e_step(start)).read() for step in (ours, theirs))
    assert getattr(right, flag).all()
    assert np.array_equal(np.array(found[1:4]) > 0, np.array(right[1:4]) > 0)
    assert_same(ours(start).parameters, theirs(start).parameters, 1e-3)


@pytest.mark.parametrize(("d", "kind"), [(3, "full"), (70, "full"), (5, "diag")])
@pytest.mark.parametrize(("max_step", "floor"), [(1.2, 1e-4), (50.0, 1e-4), (50.0, 9.0)])
def test_squarems_proposal_is_the_portable_one(kernels, d, kind, max_step, floor):
    X = blobs(n=900, d=d, gap=2)[0]
    plain = steps(kernels, X, kind)[1]
    path = [plain(spheres(plain, X[:2] / 9)).parameters]
    for _ in range(2):
        path.append(plain(path[-1]).parameters)
    ours, theirs = steps(kernels, X, kind, floor)
    solvers = FusedSquarem(ours, path[0]), Squarem(theirs, path[0])
    for solver in solvers:
        solver.max_step.fill_(max_step)
    found, right = (solver.proposal(path) for solver in solvers)
    assert (error(right.start.means, path[-1].means) == 0) == (floor > 1)
    assert_same(found, right, 1e-9)


@pytest.fixture
def on_the_card(kernels, monkeypatch):
    place = Place.of(torch.empty(0, device=kernels))
    monkeypatch.setattr("gmm_accel._search.problem._parameter_place", lambda *_: place)
    monkeypatch.setattr("gmm_accel._em.asynchronous.reading_waits", lambda place: True)
    return place


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_a_fit_that_stays_on_the_card_is_the_hosts(on_the_card, monkeypatch, kind):
    X, calls, proposal = blobs(n=120, d=9, k=4)[0].astype("float32"), [], FusedSquarem.proposal
    monkeypatch.setattr(FusedSquarem, "proposal", lambda *a: calls.append(1) or proposal(*a))
    settings = {"passes": 4, "accelerate": True, "reg_covar": "auto"}
    ours, theirs = (
        plain_em(start_for(X, 4, kind), kind, engine=engine, **settings).fit(on_the_card.put(X))
        for engine in ("triton", "portable")
    )
    assert calls
    assert_same_fit(ours, theirs, 1e-4)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("kind", ["full", "diag"])
def test_the_first_use_check_passes_and_catches_a_wrong_number(
    on_the_card, monkeypatch, kind, dtype
):
    from gmm_accel._engines.triton.trial import WrongResultError

    rule = Rule(family=Gaussian(COVARIANCE_TYPES[kind]))
    assert fused.check(rule, on_the_card, dtype)
    borrowing = (update := fused._kernels("update")).borrowing
    monkeypatch.setattr(update, "borrowing", lambda *a, **k: borrowing(*a, **k | {"enough": 99}))
    with pytest.raises(WrongResultError):
        fused.check(rule, on_the_card, dtype)


def test_a_failed_check_leaves_the_fit_to_the_portable_code(on_the_card, monkeypatch):
    def chosen(name, place, n_jobs):
        portable = selection.Portable(1)
        return selection.Choice(selection.Guarded(place, portable), portable)

    monkeypatch.setattr("gmm_accel._search.problem.choose_engine", chosen)
    monkeypatch.setattr(selection, "_failures", {})
    monkeypatch.setattr(fused, "_checked", set())
    monkeypatch.setattr(fused._kernels("update"), "estimates", lambda *_: 1 / 0)
    X = blobs()[0]
    with pytest.warns(UserWarning, match="portable engine takes over"):
        model = plain_em(start_for(X, 3)).fit(on_the_card.put(X))
    assert_same_fit(model, ga.reference.fit(X, *start_for(X, 3), max_iter=3), 1e-9)
