"""What only a GPU can show."""

import warnings

import numpy as np
import pytest

import gmm_accel as ga
from gmm_accel import reference
from gmm_accel._arrays.place import Place
from tests.conftest import BACKENDS, PRESENT
from tests.helpers import Backend, assert_same_fit, blobs, error, plain_em, start_for

pytestmark = pytest.mark.skipif("torch-cuda" not in PRESENT, reason="needs a CUDA GPU")
torch = pytest.importorskip("torch")
ENGINES = ["portable", "triton"]


@pytest.fixture(params=["torch-cuda", "cupy"])
def gpu(request):
    if request.param not in PRESENT:
        pytest.skip("needs CuPy")
    return Backend(*BACKENDS[request.param][:2])


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("accelerate", [False, True])
@pytest.mark.parametrize(("d", "kind"), [(2, "full"), (160, "full"), (40, "diag")])
def test_iterations_wait_for_the_device_once_or_once_in_three(engine, d, kind, accelerate):
    X = blobs(n=5000, d=d)[0]
    rows = torch.tensor(X, device="cuda").float()

    def waits(passes):
        model = plain_em(
            start_for(X, 3, kind),
            kind,
            passes,
            engine=engine,
            accelerate=accelerate,
            reg_covar="auto",
        )
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            torch.cuda.set_sync_debug_mode("warn")
            try:
                model.fit(rows)
            finally:
                torch.cuda.set_sync_debug_mode("default")
        return sum("synchroniz" in str(warning.message) for warning in caught)

    waits(12)
    assert waits(24) - waits(12) == (4 if d == 160 else 12)  # the others update on the host


def test_an_upload_has_read_pinned_memory_when_it_returns(gpu):
    place, pinned = Place.of(gpu(np.zeros(1))), torch.ones(2**24).pin_memory().numpy()
    torch.cuda._sleep(10**8)  # so that a copy which does not wait begins after the next write
    uploaded = place.put(pinned)
    pinned[:] = 0
    assert float(uploaded.min()) == 1


def test_cupys_per_thread_stream_works():
    cupy, X = pytest.importorskip("cupy"), blobs(n=5000, d=64)[0]
    with cupy.cuda.Stream.ptds:
        model = plain_em(start_for(X, 3), engine="triton").fit(cupy.asarray(X))
        assert_same_fit(model, reference.fit(X, *start_for(X, 3), max_iter=3), 1e-9)


@pytest.mark.parametrize("gap", [3, 60])
def test_a_screened_fit_keeps_float32_accuracy_and_the_same_bits(gpu, gap):
    X, labels = blobs(n=100_000, d=128, k=32, gap=gap)
    X, start = X.astype("float32"), reference.m_step(X, np.eye(32)[labels])
    once, twice = (plain_em(start).fit(gpu(X)) for _ in range(2))
    exact = plain_em(start, engine="portable").fit(gpu(X.astype(float)))
    assert once.engine_ == "triton"
    assert_same_fit(once, twice, 0)
    assert_same_fit(once, exact, 1e-4)
    assert float((once.predict(gpu(X)) != exact.predict(gpu(X))).sum()) < 50


@pytest.mark.parametrize("engine", ENGINES)
def test_work_stays_on_the_callers_stream(gpu, engine):
    X = blobs(n=200_000, d=5)[0]
    start, source = start_for(X[:999], 3), gpu(X)
    wanted = plain_em(start, engine=engine).fit(source).score_samples(source)
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    cupy = pytest.importorskip("cupy") if gpu.library == "cupy" else None
    with cupy.cuda.ExternalStream(stream.cuda_stream) if cupy else torch.cuda.stream(stream):
        rows = source * 0
        with torch.cuda.stream(stream):
            torch.cuda._sleep(10**8)  # another stream would see the zeros
        rows += source
        assert error(plain_em(start, engine=engine).fit(rows).score_samples(rows), wanted) == 0


@pytest.mark.parametrize(("d", "kind"), [(2, "full"), (32, "full"), (128, "full"), (40, "diag")])
def test_many_rows_keep_float32_accuracy_and_the_same_bits(gpu, d, kind):
    X = blobs(n=20_000_000 // max(d, 8), d=d, k=4)[0].astype("float32")
    start = start_for(X[:5000], 4, kind)
    once, twice = (plain_em(start, kind).fit(gpu(X)) for _ in range(2))
    assert once.engine_ == "triton"
    assert_same_fit(once, twice, 0)
    assert_same_fit(once, plain_em(start, kind, engine="portable").fit(gpu(X.astype(float))), 1e-5)


def test_offsets_past_two_to_the_31():
    if torch.cuda.mem_get_info()[0] < 12 * 2**30:
        pytest.skip("needs 12 GiB of free GPU memory")
    X = blobs(n=3000, d=2)[0].astype("float16")
    rows = torch.zeros(3000, 800_000, dtype=torch.float16, device="cuda")[:, :2]
    rows.copy_(torch.tensor(X))
    assert_same_fit(
        plain_em(start_for(X, 3)).fit(rows), reference.fit(X, *start_for(X, 3), max_iter=3), 1e-4
    )


def test_host_rows_larger_than_the_device_are_streamed(gpu, monkeypatch):
    monkeypatch.setattr("gmm_accel._data.sources.total_memory", lambda place: 1000)
    monkeypatch.setattr("gmm_accel._data.sources.Layout.block_elements", 3000)
    X, _ = blobs(n=5000)
    model = plain_em(start_for(X, 3), backend=gpu.library, device="cuda").fit(X)
    assert isinstance(model.means_, np.ndarray)
    assert_same_fit(model, reference.fit(X, *start_for(X, 3), max_iter=3), 1e-9)


def test_a_reversed_cupy_view_equals_its_copy():
    view = pytest.importorskip("cupy").asarray(blobs()[0])[::-1]
    assert_same_fit(
        *(plain_em(start_for(blobs()[0], 3)).fit(rows) for rows in (view, view.copy())), 1e-12
    )


def test_a_default_fit_of_many_rows_equals_the_cpu_one(gpu):
    X = blobs(n=100_000, d=32, k=12, gap=8)[0].astype("float32")
    scores = [ga.GaussianMixture(12, random_state=0).fit(rows).score(rows) for rows in (gpu(X), X)]
    assert scores[0] == pytest.approx(scores[1], abs=1e-3)


def test_a_kernel_that_fails_hands_over_with_one_warning(gpu, monkeypatch):
    from gmm_accel._engines.triton import tiles

    monkeypatch.setattr("gmm_accel._engines.selection._failures", {})
    monkeypatch.setattr(tiles, "for_staging", lambda *_: tiles.Tile(128, 3))  # no power of two
    X, _ = blobs(d=9)
    with pytest.warns(UserWarning, match="portable engine takes over") as caught:
        models = [plain_em(start_for(X, 3)).fit(gpu(X)) for _ in range(2)]
    assert sum("Triton" in str(warning.message) for warning in caught) == 1
    assert [model.engine_ for model in models] == ["portable"] * 2
    assert_same_fit(models[0], reference.fit(X, *start_for(X, 3), max_iter=3), 1e-9)
