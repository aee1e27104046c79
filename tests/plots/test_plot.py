"""What the plots draw, read back from their artists."""

from dataclasses import replace
from importlib import import_module
from itertools import combinations

import numpy as np
import pytest
from scipy import stats
from scipy.integrate import trapezoid
from scipy.spatial.distance import pdist

from gmm_accel import (
    GaussianMixture,
    GaussianMixtureModel,
    Mixture,
    MixtureClassifier,
    Selection,
    StudentMixture,
    bootstrap,
    merge_components,
    select_model,
)
from tests.helpers import KINDS, blobs, start_for

pytest.importorskip("matplotlib").use("Agg")
pyplot, plot = import_module("matplotlib.pyplot"), import_module("gmm_accel.plot")

X, LABELS = blobs(n=90)


@pytest.fixture(autouse=True)
def _close_figures():
    yield
    pyplot.close("all")


def colours_by_row(ax, rows=X):
    points = ax.collections[0]
    drawn = dict(
        zip(map(tuple, points.get_offsets().tolist()), points.get_facecolors(), strict=True)
    )
    return np.array([drawn[tuple(row[:2])][:3] for row in rows])


def test_overview_colours_rows_by_label_and_by_blend(xp):
    responsibilities = np.random.default_rng(0).dirichlet(np.ones(3), len(X)).T
    figure = plot.plot_data_overview(
        xp(X), xp(LABELS), xp(responsibilities), xp(X[:3]), is_train=False
    )
    labelled, _, blended = figure.axes
    palette = colours_by_row(labelled)[:3]
    assert len(np.unique(palette, axis=0)) == 3
    np.testing.assert_allclose(colours_by_row(labelled), palette[LABELS])
    np.testing.assert_allclose(colours_by_row(blended), responsibilities.T @ palette)
    np.testing.assert_array_equal(labelled.collections[1].get_offsets(), X[:3, :2])
    assert all("Testing" in ax.get_title() for ax in figure.axes)


def test_classic_plots_draw_on_the_current_or_the_given_axes():
    _, (given, current) = pyplot.subplots(1, 2)
    assert plot.plot_data_neutral(X) is current
    assert plot.plot_data_colored_by_responsibilities(X, np.eye(3)[LABELS].T, ax=given) is given
    assert [len(ax.collections) for ax in (given, current)] == [1, 1]


def test_a_plot_does_not_land_on_an_earlier_one():
    model = GaussianMixture(2, random_state=0).fit(X)
    figures = [
        plot.plot_pairs(model, X),
        plot.plot_uncertainty(model, X).figure,
        plot.plot_data_overview(X, LABELS, np.eye(3)[LABELS].T),
        plot.plot_convergence(model).figure,
    ]
    assert len(set(figures)) == 4
    pyplot.cla()
    assert plot.plot_mixture(model).figure is figures[-1]


def test_any_number_of_labels_gets_distinct_colours():
    ax = plot.plot_data_colored_by_labels(X, np.arange(90))
    assert len(np.unique(colours_by_row(ax), axis=0)) == 90


def test_a_million_rows_are_thinned_evenly():
    rows = np.column_stack([np.arange(1e6), np.zeros(10**6)])
    shown = plot.plot_data_neutral(rows).collections[0].get_offsets()[:, 0]
    assert len(shown) < 50_000
    assert shown.mean() == pytest.approx(5e5, rel=0.02)


@pytest.mark.parametrize("kind", KINDS)
def test_ellipses_lie_at_one_and_two_deviations_of_the_chosen_columns(kind):
    mixture = Mixture(*start_for(X, 1, kind), kind)
    ax = plot.plot_mixture(mixture, X, columns=[2, 0])
    precision = np.linalg.inv(mixture.covariance()[np.ix_([2, 0], [2, 0])])
    angles = np.linspace(0, 6, 7)
    for deviations, patch in zip((1, 2), ax.patches, strict=True):
        edge = patch.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)])
        offsets = edge - mixture.means[0, [2, 0]]
        np.testing.assert_allclose(np.sum(offsets @ precision * offsets, axis=1), deviations**2)


def test_one_column_shows_the_density_over_a_histogram(xp):
    mixture = Mixture(*map(xp, start_for(X, 3)))
    ax = plot.plot_mixture(mixture, xp(X), columns=1)
    grid, density = ax.lines[0].get_data()
    wanted = mixture.to("numpy").marginal([1]).log_prob(grid[:, None])
    np.testing.assert_allclose(np.log(density), wanted)
    assert trapezoid(density, grid) == pytest.approx(1, abs=0.01)
    assert sum(bar.get_width() * bar.get_height() for bar in ax.patches) == pytest.approx(1)


def test_column_names_stay_text():
    frame = pytest.importorskip("pandas").DataFrame(X, columns=["$x_1", r"$\nothing$", "c"])
    model = GaussianMixture(2, n_init=1, random_state=0).fit(frame)
    ax = plot.plot_mixture(model, frame, columns=[r"$\nothing$", "$x_1"])
    ax.figure.canvas.draw()  # mathtext would raise here
    assert (ax.get_xlabel(), ax.get_ylabel()) == (r"$\nothing$", "$x_1")


def test_convergence_shows_each_iteration():
    classic, model = GaussianMixtureModel(2, 5), GaussianMixture(2, n_init=1, random_state=0).fit(X)
    classic.fit(X)
    assert list(plot.plot_convergence(classic).lines[0].get_ydata()) == classic.likelihoods
    assert list(plot.plot_convergence(model).lines[0].get_ydata()) == model.lower_bounds_


@pytest.mark.filterwarnings("ignore:The largest")
def test_selection_shows_each_type_and_rings_the_best():
    result = select_model(X, [2, 1], covariance_types=["tied", "diag"], n_init=1, random_state=0)
    ax, values = plot.plot_selection(result), [row["bic"] for row in result.table]
    assert [list(line.get_ydata()) for line in ax.lines] == [values[1::-1], values[:1:-1]]
    assert ax.collections[0].get_offsets().tolist() == [[result.best.n_components, min(values)]]


def test_selection_shows_every_fit_and_keeps_the_contenders_apart():
    values = [9000, 530, 500, 510, 540, 4000]
    table = [
        {"n_components": k, "covariance_type": "full", "bic": value, "collapsed": False}
        for k, value in enumerate(values, 1)
    ]
    ax = plot.plot_selection(Selection(None, table, "bic"))
    heights = (ax.transScale + ax.transLimits).transform(np.c_[range(1, 7), values])[:, 1]
    assert 0 < heights.min() < heights.max() < 1
    assert heights[1] - heights[2] > 0.1  # a linear axis would give 0.003


def test_selection_of_one_column_has_two_lines():
    selection = select_model(X[:, :1], [1, 2, 3], covariance_types="all", random_state=0)
    ax = plot.plot_selection(selection)
    assert legend_texts(ax) == ["equal", "unequal"]
    for line, kind in zip(ax.lines, ["EEE", "VVV"], strict=True):
        own = [row["bic"] for row in selection.table if row["covariance_type"] == kind]
        np.testing.assert_allclose(line.get_ydata(), own)


def test_twenty_components_have_colours_far_apart():
    ax = plot.plot_data_colored_by_labels(X[:21], np.arange(-1, 20))
    grey, *_ = colours = colours_by_row(ax, X[:21])
    assert np.ptp(grey) == 0
    assert pdist(colours).min() > 0.2


def test_a_rare_component_keeps_its_rows_on_top_and_its_ellipses():
    mixture = Mixture([0.9998, 0.0002], [[0.0, 0.0], [9.0, 9.0]], [1.0, 0.1], "spherical")
    rows, labels = mixture.sample(200_000, 0)
    _, (plane, line, classic) = pyplot.subplots(1, 3)
    plot.plot_mixture(mixture, rows, ax=plane)
    plot.plot_mixture(mixture, rows, columns=0, ax=line)
    plot.plot_data_colored_by_labels(rows, labels, ax=classic)
    rare = np.sort(rows[labels == 1, 0])
    for ax in plane, line, classic:
        np.testing.assert_array_equal(
            np.sort(ax.collections[0].get_offsets()[-len(rare) :, 0]), rare
        )
    assert len(plane.collections[0].get_offsets()) < 40_000
    assert [patch.get_alpha() for patch in plane.patches] == [1] * 4
    share = sum(bar.get_width() * bar.get_height() for bar in line.patches if bar.get_x() > 6)
    assert share == pytest.approx(labels.mean(), rel=0.05)


def test_pairs_show_the_columns_that_tell_components_apart(xp):
    means = np.outer([0, 1], [0, 5, 4, 0, 3, 2, 1])
    mixture = Mixture(*map(xp, (np.full(2, 0.5), 1.0 * means, np.ones(2))), "spherical")
    rows = mixture.to("numpy").sample(40, 0)[0]
    panels = plot.plot_pairs(mixture, xp(rows)).axes
    assert len(panels) == 15
    assert [ax.get_xlabel() for ax in panels[-5:]] == [f"Column {n}" for n in (2, 3, 5, 6, 7)]
    assert panels[-5].get_ylabel() == "Column 7"
    drawn = panels[-5].collections[0].get_offsets()
    assert sorted(drawn.tolist()) == sorted(rows[:, [1, 6]].tolist())


@pytest.mark.parametrize("width", [6, 400])
def test_the_projection_keeps_the_distances_of_three_components_in_any_units(width):
    rng = np.random.default_rng(0)
    means, units = rng.normal(size=(3, width)), 10 ** rng.uniform(-3, 3, width)
    mixture = Mixture([0.6, 0.399, 0.001], means * units, units**2, "tied_diag")
    centres = plot.plot_projection(mixture).collections[0].get_offsets()
    np.testing.assert_allclose(pdist(centres), pdist(means), rtol=1e-4)


def test_the_projection_turns_to_shapes_where_the_means_agree():
    mixture = Mixture([0.5, 0.5], np.zeros((2, 4)), [[1.0, 1, 1, 1], [1, 1, 9, 1]], "diag")
    narrow, wide = plot.plot_projection(mixture).patches[:2]
    assert wide.width * wide.height == pytest.approx(3 * narrow.width * narrow.height)


MODELS = {
    "low rank": GaussianMixture(3, covariance_type="low_rank", rank=1),
    "mclust": GaussianMixture(3, covariance_type="VEV"),
    "Student": StudentMixture(3, dof=3.0),
    "background": GaussianMixture(3, background=True),
}


@pytest.mark.parametrize("model", MODELS.values(), ids=MODELS)
def test_each_family_is_drawn_as_it_scores_and_samples(model):
    rows = np.vstack([X, np.full(X.shape[1], 40.0)])
    model.set_params(n_init=1, max_iter=20, random_state=0).fit(rows)
    _, (line, plane) = pyplot.subplots(1, 2)
    grid, density = plot.plot_mixture(model, rows, columns=1, ax=line).lines[0].get_data()
    wanted = np.exp(model.mixture_.marginal([1]).log_prob(grid[:, None]))
    np.testing.assert_allclose(density, wanted, rtol=1e-4, atol=1e-12)
    colours = colours_by_row(plot.plot_mixture(model, rows, ax=plane), rows)
    np.testing.assert_array_equal(np.ptp(colours, axis=1) == 0, model.predict(rows) == -1)
    drawn, labels = model.sample(30_000)
    heaviest = model.weights_.argmax()
    to_circle = plane.patches[3 + heaviest].get_patch_transform().inverted()
    inside = np.hypot(*to_circle.transform(drawn[labels == heaviest, :2]).T) < 1
    assert inside.mean() == pytest.approx(stats.chi2.cdf(4, 2), abs=0.015)
    assert len(plot.plot_projection(model, rows, ax=pyplot.subplots()[1]).patches) == 6


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.plot_data_neutral(X[:, :1]), "one column"),
        (lambda: plot.plot_data_colored_by_labels(X, LABELS[1:]), "labels must have shape"),
        (lambda: plot.plot_data_overview(X, LABELS, np.eye(3)[LABELS]), "Transpose"),
        (lambda: plot.plot_mixture(Mixture(*start_for(X, 2)), columns="age"), "no column 'age'"),
        (lambda: plot.plot_mixture(Mixture(*start_for(X, 2)), columns=[0, 9]), "no column 9"),
        (lambda: plot.plot_pairs(Mixture(*start_for(X, 2)), columns=[1]), "2 to 13"),
        (lambda: plot.plot_projection(Mixture(*start_for(X[:, :1], 2))), "one column"),
        (lambda: plot.plot_convergence(GaussianMixture()), "Call fit"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert pyplot.get_fignums() == []


def legend_texts(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_the_numbers_of_close_centres_do_not_overlap():
    means = np.random.default_rng(0).normal(size=(12, 2)) * 0.03
    ax = plot.plot_mixture(Mixture(np.full(12, 1 / 12), means, np.ones(12), "spherical"))
    ax.figure.draw_without_rendering()
    boxes = [import_module("matplotlib.text").Text.get_window_extent(text) for text in ax.texts]
    assert len(boxes) == 12
    assert not any(one.overlaps(other) for one, other in combinations(boxes, 2))


def test_known_classes_get_colours_markers_and_their_own_text():
    names = np.array(["$a", "_b", None], object)[LABELS]
    ax = plot.plot_mixture(GaussianMixture(2, random_state=0).fit(X), X, color_by=names)
    ax.figure.draw_without_rendering()
    colours = colours_by_row(ax)
    assert np.array_equal(colours, colours[LABELS])
    assert len(np.unique(colours, axis=0)) == 3
    assert len({path.vertices.tobytes() for path in ax.collections[0].get_paths()}) == 2
    assert legend_texts(ax) == ["$a", "_b"]
    with pytest.raises(ValueError, match="a class for each of 90 rows"):
        plot.plot_mixture(GaussianMixture().fit(X), X, color_by=LABELS[:5])


def test_classifiers_and_clusters_colour_their_components_alike():
    groups = np.arange(90) % 2
    rows = X + 30 * groups[:, None]
    merging = merge_components(
        GaussianMixture(4, covariance_type="tied", random_state=0).fit(rows), rows
    )
    classifier = MixtureClassifier({0: 2, 1: 1}, covariance_type="tied").fit(rows, groups)
    for model in replace(merging, n_clusters=2), classifier:
        ax = plot.plot_mixture(model, rows, ax=pyplot.subplots()[1])
        colours = colours_by_row(ax, rows)
        assert np.array_equal(colours, colours[groups])
        assert len({patch.get_edgecolor()[:3] for patch in ax.patches}) == 2
        assert legend_texts(ax) == ["0", "1"]


def test_profiles_show_the_wider_intervals_of_uneven_weights():
    weights = np.random.default_rng(0).lognormal(size=len(X))
    model = GaussianMixture(2, random_state=0).fit(X, sample_weight=weights)
    result = bootstrap(model, X, sample_weight=weights, n_resamples=30, random_state=0)
    bars = plot.plot_profiles(result, level=0.8, standardize=False).collections
    ends = np.array([each.get_segments() for each in bars])[..., 1]
    np.testing.assert_allclose(np.moveaxis(ends, -1, 0), result.intervals(0.8)["means"])


def test_profiles_show_the_means_and_the_bootstraps_intervals():
    model = GaussianMixture(2, random_state=0).fit(X)
    result = bootstrap(model, X, n_resamples=30, kind="weights", random_state=0)
    ax = plot.plot_profiles(result, level=0.8, standardize=False)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], model.means_)
    ends = np.array([bars.get_segments() for bars in ax.collections])[..., 1]
    np.testing.assert_allclose(np.moveaxis(ends, -1, 0), result.intervals(0.8)["means"])
    ax = plot.plot_profiles(model, ax=pyplot.subplots()[1])
    wanted = (model.means_ - X.mean(axis=0)) / X.std(axis=0)
    np.testing.assert_allclose([line.get_ydata() for line in ax.lines], wanted, atol=1e-6)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_selection_names_its_winner_and_its_types():
    rows = X * [1, 100, 1]
    selection = select_model(rows, [1, 2], covariance_types="all", random_state=0)
    ax = plot.plot_selection(selection)
    ax.figure.draw_without_rendering()
    best, legend = selection.best, ax.get_legend().get_window_extent()
    assert ax.texts[0].get_text() == f"{best.covariance_type}, K = {best.n_components}"
    assert legend_texts(ax)[:2] == ["EII", "VII"]
    assert ax.get_window_extent().x1 <= legend.x0 < legend.x1 <= ax.figure.bbox.x1


def test_ratings_are_jittered_and_each_has_its_own_bar():
    rows = np.c_[np.random.default_rng(0).integers(1, 6, 90), X[:, 0]]
    model = GaussianMixture(1).fit(rows)
    _, (plane, line) = pyplot.subplots(1, 2)
    drawn = plot.plot_mixture(model, rows, ax=plane).collections[0].get_offsets()
    drawn, rows = drawn[drawn[:, 1].argsort()], rows[rows[:, 1].argsort()]
    np.testing.assert_array_equal(drawn[:, 1], rows[:, 1])
    assert len(np.unique(drawn[:, 0])) == 90
    assert abs(drawn[:, 0] - rows[:, 0]).max() <= 0.3
    bars = plot.plot_mixture(model, rows, columns=0, ax=line).patches
    assert [bar.get_center()[0] for bar in bars] == pytest.approx([1, 2, 3, 4, 5])
    shares = np.unique(rows[:, 0], return_counts=True)[1] / 90
    assert [bar.get_height() for bar in bars] == pytest.approx(shares)


@pytest.mark.parametrize("by_row", [False, True])
def test_censored_values_are_arrows_and_stay_out_of_the_histogram(xp, by_row):
    limit = np.quantile(X[:, 0], 0.3)
    lower = np.broadcast_to([limit, -np.inf, -np.inf], X.shape if by_row else 3).copy()
    rows, censoring = xp(X.clip(lower)), (lower, None)
    model = GaussianMixture(2, random_state=0).fit(rows, censoring=censoring)
    _, (plane, line, turned) = pyplot.subplots(1, 3)
    points = plot.plot_mixture(model, rows, censoring=censoring, ax=plane).collections[0]
    points_left = [path.vertices[:, 0].max() < 1e-9 for path in points.get_paths()]
    assert points_left == np.isclose(points.get_offsets()[:, 0], limit).tolist()
    assert sum(points_left) == 27
    bars = plot.plot_mixture(model, rows, columns=0, censoring=censoring, ax=line).patches
    assert sum(bar.get_width() * bar.get_height() for bar in bars) == pytest.approx(0.7)
    assert legend_texts(line)[-1] == "Under a limit (30%)"
    assert len(plot.plot_uncertainty(model, rows, censoring=censoring, ax=turned).patches) == 2


def test_in_the_projection_an_arrow_points_along_its_column():
    mixture = Mixture([0.5, 0.5], [[0.0, 0.0], [3.0, 2.0]], [[1.0, 4.0]] * 2, "diag")
    points = plot.plot_projection(mixture, [[0.0, 1.0], [0.0, 2.0]], censoring=(None, 2.0))
    paths, places = points.collections[0].get_paths(), np.array(points.collections[0].get_offsets())
    censored = int(len(paths[1].vertices) == 7)
    tip, step = paths[censored].vertices[3], places[censored] - places[1 - censored]
    np.testing.assert_allclose(tip / np.linalg.norm(tip), step / np.linalg.norm(step))


def test_uncertainty_is_of_the_components_or_of_their_clusters():
    rows = X[:, :1]
    model = GaussianMixture(4, random_state=0).fit(rows)
    for own in model, merge_components(model, rows):
        drawn = plot.plot_uncertainty(own, rows, ax=pyplot.subplots()[1]).collections[0]
        values, heights = np.array(drawn.get_offsets()).T
        np.testing.assert_allclose(
            heights, 1 - own.predict_proba(values[:, None]).max(1), atol=1e-9
        )


def test_in_a_plane_the_uncertain_rows_are_larger_and_on_top():
    mixture = Mixture([0.5, 0.5], [[-1.0, 0.0], [1.0, 0.0]], [1.0, 1.0], "spherical")
    drawn = plot.plot_uncertainty(mixture, [[0.1, 0.0], [3.0, 0.0], [-1.0, 0.0]]).collections[0]
    assert drawn.get_offsets()[:, 0].tolist() == [3, -1, 0.1]
    assert (np.diff(drawn.get_sizes()) > 0).all()


def test_merging_shows_the_entropies_and_rings_the_suggestion():
    merging = merge_components(GaussianMixture(5, random_state=0).fit(X), X)
    ax, count = plot.plot_merging(merging), merging.n_clusters
    np.testing.assert_array_equal(ax.lines[0].get_xydata(), np.c_[1:6, merging.entropies])
    assert ax.collections[0].get_offsets().tolist() == [[count, merging.entropies[count - 1]]]
    with pytest.raises(TypeError, match="merge_components"):
        plot.plot_merging(merging.model)
