"""What Apple's GPU lacks, on its stand-in; and which backend takes a named device."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._arrays import backends
from gmm_accel._arrays.place import _LACKING, HOST, Place
from tests.helpers import Backend, assert_same_fit, blobs, error, plain_em, start_for

torch = pytest.importorskip("torch")

from tests.mps import RefusedError, standing_in  # noqa: E402


@pytest.fixture
def mps():
    with standing_in():
        yield Backend("torch", "mps")


CALLS = {
    "float64": lambda x: x.double(),
    "eigh": torch.linalg.eigh,
    "svd": torch.linalg.svd,
    "log_ndtr": torch.special.log_ndtr,
    "ndtri": torch.special.ndtri,
}


@pytest.mark.parametrize("feature", _LACKING["mps"])
def test_all_that_is_listed_as_lacking_is_refused(mps, feature):
    with pytest.raises(RefusedError):
        CALLS[feature](mps(np.eye(2)))


@pytest.mark.parametrize("kind", ["full", "diag"])
def test_float32_sums_of_a_million_weighted_rows_keep_their_accuracy(mps, kind):
    X = (blobs(n=1_000_000, d=3)[0] + 50).astype("float32")
    weights = np.random.default_rng(0).integers(1, 9, len(X)).astype("float32")
    start = start_for(X[:3000].astype(float), 3, kind)
    ours = plain_em(start, kind, 2).fit(mps(X), sample_weight=mps(weights))
    exact = plain_em(start, kind, 2).fit(X.astype(float), sample_weight=weights)
    assert_same_fit(ours, exact, 1e-5)
    assert ours.score(mps(X)) == pytest.approx(exact.score(X.astype(float)), rel=1e-6)


def test_float64_rows_on_the_host_are_fitted_there_in_float32(mps):
    X = blobs()[0]
    model = plain_em(start_for(X, 3), device="mps").fit(torch.tensor(X))
    assert model.means_.device.type == "cpu"
    assert_same_fit(model, reference.fit(X, *start_for(X, 3), max_iter=3), 1e-5)


def test_what_runs_on_the_host_keeps_its_gradient(mps):
    def gradient(put):
        means = put(np.array([[0.0], [3.0]], "float32")).requires_grad_()
        mixture = ga.Mixture(put([0.4, 0.6]), means, put([1.0, 2.0]), "spherical")
        return torch.autograd.grad(mixture.quantile(0.3).sum(), means)[0]

    assert error(gradient(mps), gradient(torch.tensor)) < 1e-4


def test_an_upload_to_a_card_is_traced_without_asking_of_its_memory(monkeypatch):
    monkeypatch.setattr(Place, "is_cuda", property(lambda place: place.backend == "torch"))
    upload = torch.compile(Place.of(torch.zeros(1)).put, fullgraph=True, backend="eager")
    assert upload(torch.ones(2), "float64").dtype == torch.float64


@pytest.mark.parametrize("is_pinned", [False, True])
def test_cupy_is_asked_to_wait_for_an_upload_from_pinned_memory(monkeypatch, is_pinned):
    memory = SimpleNamespace(is_memory_pinned=lambda pointer: is_pinned)
    cupy = SimpleNamespace(cuda=SimpleNamespace(pinned_memory=memory), ndarray=())
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setattr(Place, "xp", SimpleNamespace(asarray=lambda array, **asked: asked))
    assert Place("cupy", memoryview(b"")).put(np.ones(3))["blocking"] == is_pinned


@pytest.mark.parametrize(
    ("of_torch", "of_cupy", "wanted"),
    [([], ["cuda:0"], "cupy"), (["cuda:0"], ["cuda:0"], "torch"), ([], [], "torch")],
)
def test_a_named_card_goes_to_a_backend_that_reaches_it(monkeypatch, of_torch, of_cupy, wanted):
    monkeypatch.setattr(backends, "find_spec", lambda name: True)
    monkeypatch.setattr(backends, "_devices", {"torch": ["cpu", *of_torch], "cupy": of_cupy}.get)
    assert backends._usual_backend("cuda", HOST) == wanted
