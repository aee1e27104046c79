"""Dask arrays, on Dask's own schedulers and on a real cluster."""

import os
import signal

import numpy as np
import pytest

import gmm_accel as ga
from tests.helpers import assert_same_fit, blobs, error, host, plain_em, start_for

dask, da = pytest.importorskip("dask"), pytest.importorskip("dask.array")

X, _ = blobs(n=2000, gap=5)
START, WEIGHTS = start_for(X, 3), np.arange(2000) % 3


@pytest.fixture(scope="module")
def client():
    distributed = pytest.importorskip("distributed")
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.Client(
        n_workers=2, threads_per_worker=1, set_as_default=False, **local
    ) as client:
        yield client


@pytest.mark.parametrize("scheduler", ["synchronous", "threads"])
@pytest.mark.parametrize("chunks", [(100, 2), ((700, 0, 1300), (3,))])
def test_a_dask_array_equals_the_array(xp, scheduler, chunks):
    if xp.library not in ("numpy", "cupy"):
        pytest.skip("Dask's blocks are NumPy or CuPy arrays")
    rows, wanted = (
        da.from_array(xp(X), chunks=chunks, asarray=False),
        plain_em(START).fit(X, sample_weight=WEIGHTS),
    )
    with dask.config.set(scheduler=scheduler):
        model = plain_em(START).fit(rows, sample_weight=WEIGHTS)
        assert xp.owns(model.means_)
        assert_same_fit(model, wanted, 1e-9)
        assert model.icl(rows) == pytest.approx(wanted.icl(X))
        assert model.score(rows) == pytest.approx(wanted.score(X))
        for method in ("predict", "predict_proba", "score_samples"):
            lazy, eager = getattr(model, method)(rows), getattr(wanted, method)(X)
            assert (type(lazy), lazy.shape, lazy.dtype) == (da.Array, eager.shape, eager.dtype)
            assert error(host(lazy.compute()), eager) < 1e-9


def test_a_filtered_array_of_unknown_length_fits():
    rows = da.from_array(X, chunks=(300, 3))
    assert_same_fit(
        plain_em(START).fit(rows[rows[:, 0] > 0]), plain_em(START).fit(X[X[:, 0] > 0]), 1e-9
    )


def test_a_cluster_gives_the_default_fits_and_names_a_bad_row(client):
    spoiled = X.copy()
    spoiled[1500, 2] = np.nan
    with dask.config.set(scheduler=client):
        rows = client.persist(da.from_array(X, chunks=(500, 3)))
        for estimator in (ga.GaussianMixture, ga.BayesianGaussianMixture):
            fits = [
                estimator(3, n_init=2, max_iter=5, random_state=0).fit(data) for data in (rows, X)
            ]
            assert_same_fit(*fits, 1e-9)
        assert np.array_equal(fits[0].predict(rows).compute(), fits[1].predict(X))
        with pytest.raises(ValueError, match="row 1500, column 2"):
            ga.GaussianMixture(3).fit(da.from_array(spoiled, chunks=(500, 3)))


def test_the_rows_stay_on_their_workers(client):
    def transfers():
        return client.run(lambda dask_worker: dask_worker.state.transfer_incoming_count_total)

    futures = [
        client.scatter(part, workers=[worker])
        for worker, parts in zip(client.nthreads(), np.split(X, [500]), strict=True)
        for part in np.split(parts, 2)
    ]
    rows = da.concatenate([da.from_delayed(part, (np.nan, 3), X.dtype) for part in futures])
    rows = client.persist(rows)
    client.gather(client.futures_of(rows))
    before = transfers()
    with dask.config.set(scheduler=client):
        plain_em(START, passes=20).fit(rows)
    assert transfers() == before


def test_a_worker_killed_in_mid_fit_changes_nothing(client, monkeypatch):
    victim, passes, get = next(iter(client.run(os.getpid).values())), [], client.get

    def schedule(graph, keys, **options):
        passes.append(keys)
        futures = get(graph, keys, sync=False, **options)
        if len(passes) == 3:
            os.kill(victim, signal.SIGKILL)
        return client.gather(futures)

    rows = client.persist(da.from_array(X, chunks=(100, 3)) + 0)
    monkeypatch.setattr(client, "get", schedule)
    # By name, since the settings are pickled for the worker that takes the victim's place.
    with client.as_current(), dask.config.set(scheduler="distributed"):
        model = plain_em(START, passes=6).fit(rows)
    assert victim not in client.run(os.getpid).values()
    assert_same_fit(model, plain_em(START, passes=6).fit(X), 1e-9)
