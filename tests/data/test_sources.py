"""Memory maps, batches and online updates."""

import tracemalloc

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

import gmm_accel as ga
from gmm_accel import reference
from tests.helpers import KINDS, assert_same_fit, blobs, error, host, plain_em, start_for

X, LABELS = blobs(n=900, gap=9)
START, WEIGHTS = start_for(X, 3), np.arange(900) % 4 / 2
PIECES = np.split(np.arange(900), [1, 1, 400])


@pytest.mark.parametrize("block_elements", [2**22, 200])
def test_batches_equal_the_array(where, block_elements, monkeypatch):
    wanted = plain_em(START).fit(X, sample_weight=WEIGHTS)
    monkeypatch.setattr("gmm_accel._data.sources.Layout.block_elements", block_elements)
    items = [(where(X[piece]), WEIGHTS[piece]) for piece in PIECES]
    source = ga.batches(items, rows=lambda item: item[0], weights=lambda item: item[1])
    model = plain_em(START, engine=where.engine).fit(source)
    assert where.owns(model.means_)
    assert_same_fit(model, wanted, 1e-9)
    assert model.bic(source) == pytest.approx(wanted.bic(X, WEIGHTS))
    assert error(model.predict_proba(source), wanted.predict_proba(X)) < 1e-9


def test_a_reader_may_reuse_its_buffer():
    def read():
        buffer = np.empty((100, 3))
        for start in range(0, 900, 100):
            buffer[:] = X[start : start + 100]
            yield buffer

    assert_same_fit(plain_em(START).fit(ga.batches(read)), plain_em(START).fit(X), 1e-9)


def test_a_shuffling_data_loader_needs_its_rows_named():
    torch = pytest.importorskip("torch")
    dataset = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(LABELS))
    loader = torch.utils.data.DataLoader(dataset, batch_size=128, shuffle=True)
    with pytest.raises(TypeError, match=r"rows=lambda item: item\[0\]"):
        plain_em(START).fit(ga.batches(loader))
    assert_same_fit(
        plain_em(START).fit(ga.batches(loader, rows=lambda item: item[0])),
        plain_em(START).fit(X),
        1e-9,
    )


def test_batches_that_cannot_be_read_again_or_do_not_match_are_refused():
    with pytest.raises(TypeError, match="only once"):
        ga.batches(X[piece] for piece in PIECES)
    spent = (X[piece] for piece in PIECES)
    for iterable, message in (
        (lambda: spent, "same rows every time"),
        ([], "empty"),
        ([X, X[:, :2]], "Batch 1 has 2 columns"),
    ):
        with pytest.raises(ValueError, match=message):
            plain_em(START).fit(ga.batches(iterable))


@pytest.mark.parametrize("weighted", [False, True])
def test_rows_sorted_by_group_do_no_harm(weighted, monkeypatch):
    monkeypatch.setattr("gmm_accel._data.sources.Layout.block_elements", 2**14)
    rows, labels = blobs(n=60_000, k=6, gap=25)
    pieces = np.split(rows[np.argsort(labels)], 30)
    source = ga.batches(
        pieces, weights=(lambda piece: np.full(len(piece), 2)) if weighted else None
    )
    assert (
        adjusted_rand_score(labels, ga.GaussianMixture(6, random_state=0).fit(source).predict(rows))
        > 0.99
    )


@pytest.mark.parametrize("engine", ["portable", "native"])
@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_a_memory_map_is_never_copied_whole(tmp_path, dtype, engine):
    rows = np.lib.format.open_memmap(tmp_path / "rows.npy", "w+", dtype, (9_000_000, 3))
    rows.reshape(-1, 900, 3)[:] = 100 * X
    model = ga.GaussianMixture(3, n_init=1, max_iter=1, random_state=0, engine=engine).fit(
        rows[:900]
    )
    tracemalloc.start()
    model.fit(np.load(tmp_path / "rows.npy", mmap_mode="r"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6
    assert error(model.mixture_.mean(), rows[:900].mean(axis=0)) < 1e-4


@pytest.mark.parametrize("kind", KINDS)
def test_partial_fit_takes_the_documented_step(xp, kind):
    model = plain_em(start_for(X, 3, kind), kind, reg_covar=0.01).partial_fit(xp(X[:600]))
    old = [host(part) for part in (model.weights_, model.means_, model.covariances_)]
    step, responsibilities = (300 / 900) ** 0.6, reference.e_step(X[600:], *old, kind)[0]
    before = reference.fit(X[:600], *start_for(X, 3, kind), kind, reg_covar=0.01, max_iter=2)
    pooled = np.vstack(
        [
            reference.e_step(X[:600], *before[:3], kind)[0] * (1 - step) / 600,
            responsibilities * step / 300,
        ]
    )
    assert_same_fit(
        model.partial_fit(xp(X[600:])), reference.m_step(X, pooled, kind, reg_covar=0.01), 1e-9
    )
    assert model.n_samples_seen_ == 900


def test_a_stream_of_small_batches_approaches_the_full_fit():
    rows = np.column_stack([blobs(n=9000, gap=6)[0], np.zeros(9000)]).astype("float32")
    model = ga.GaussianMixture(3, random_state=0).partial_fit(rows[:300])
    for batch in [rows[300:301], *np.array_split(rows[301:], 100)]:
        model.partial_fit(batch)
    varying = [
        fit.mixture_.marginal([0, 1, 2])
        for fit in (model, ga.GaussianMixture(3, random_state=0).fit(rows))
    ]
    online, whole = (mixture.log_prob(rows[:, :3]).mean() for mixture in varying)
    assert online > whole - 0.04
