"""`merge_components` against its definition, and against mclust's clustCombi."""

from itertools import combinations

import numpy as np
import pytest
from scipy.special import entr

import gmm_accel as ga
from tests.helpers import blobs, error, host


def test_each_join_lowers_the_entropy_the_most(where):
    rows, weights = blobs(k=6, gap=4)[0], np.arange(600) % 3
    model = ga.GaussianMixture(6, n_init=1, engine=where.engine, random_state=0).fit(where(rows))
    merging = ga.merge_components(model, where(rows), sample_weight=where(weights))
    shares = host(model.predict_proba(where(rows)))

    def entropy(clusters):
        return weights @ entr(shares @ (clusters[:, None] == np.arange(6))).sum(axis=1)

    for count in range(5, 0, -1):
        before = merging.clusters[count + 1]
        pairs = combinations(range(count + 1), 2)
        best = min(entropy(np.where(before == one, other, before)) for one, other in pairs)
        assert entropy(merging.clusters[count]) == pytest.approx(best, abs=1e-6)
        assert merging.entropies[count - 1] == pytest.approx(best, abs=1e-6)
    summed = shares @ (merging.clusters[3][:, None] == np.arange(3))
    assert error(merging.predict_proba(where(rows), 3), summed) < 1e-12
    assert where.owns(labels := merging.predict(where(rows), 3))
    assert np.array_equal(host(labels), summed.argmax(axis=1))


def test_the_cytometry_table_has_mclusts_joins(table):
    """From clustCombi and clustCombiOptim in mclust 6.0.0, given this fit's responsibilities."""
    rows = table("gvhd_pos")
    model = ga.GaussianMixture(12, means_init=rows[:9000:750]).fit(rows)
    merging = ga.merge_components(model, rows)
    wanted = [0, 44.0, 124.8, 230.7, 411.5, 672.8, 1030.0, 1358.6, 1727.5, 2633.0, 4112.1]
    assert np.allclose(merging.entropies[:11], wanted, rtol=0.02, atol=0.1)
    assert merging.clusters[8].tolist() == [0, 1, 1, 1, 2, 1, 3, 4, 1, 5, 6, 7]
    assert merging.n_clusters == 9


def test_curved_groups_are_joined_and_separate_ones_are_not():
    rng = np.random.default_rng(0)
    along, groups = rng.normal(size=3000), np.arange(3000) % 3
    curved = np.column_stack([along + 10 * groups, along**2]) + 0.4 * rng.normal(size=(3000, 2))
    merging = ga.merge_components(ga.GaussianMixture(9, random_state=0).fit(curved), curved)
    assert np.mean(merging.predict(curved, 3) == groups) > 0.98
    assert "3 + 4 + 5" in repr(merging)
    apart = 10 * np.eye(5)[np.arange(500) % 5] + rng.normal(size=(500, 5))
    assert ga.merge_components(ga.GaussianMixture(5).fit(apart), apart).n_clusters == 5


def test_a_background_joins_no_cluster():
    noise = np.random.default_rng(0).uniform(-30, 30, (60, 3))
    rows = np.vstack([blobs()[0], noise])
    model = ga.GaussianMixture(3, background=True, random_state=0).fit(rows)
    merging = ga.merge_components(model, rows)
    assert np.mean(merging.predict(noise, 1) == -1) > 0.8
    assert np.allclose(merging.predict_proba(rows, 2).sum(axis=1), 1)
    with pytest.raises(ValueError, match="at most the model's 3 components"):
        merging.predict(rows, 4)


def test_components_without_rows_are_no_clusters():
    groups = np.arange(300) % 2
    rows = blobs(n=300, d=2, k=1)[0] + 7 * groups[:, None]
    model = ga.BayesianGaussianMixture(8, max_iter=2000, random_state=0).fit(rows)
    merging = ga.merge_components(model, rows)
    assert merging.n_clusters == 2
    assert np.mean(merging.predict(rows) == groups) in (0, 1)
