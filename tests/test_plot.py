"""What the plots draw, read back from their artists."""

from importlib import import_module

import numpy as np
import pytest
from scipy.integrate import trapezoid

from gmm_accel import GaussianMixture, GaussianMixtureModel, Mixture, select_model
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
    shares = np.random.default_rng(0).dirichlet(np.ones(3), len(X)).T
    figure = plot.plot_data_overview(xp(X), xp(LABELS), xp(shares), xp(X[:3]), is_train=False)
    labelled, _, blended = figure.axes
    palette = colours_by_row(labelled)[:3]
    assert len(np.unique(palette, axis=0)) == 3
    np.testing.assert_allclose(colours_by_row(labelled), palette[LABELS])
    np.testing.assert_allclose(colours_by_row(blended), shares.T @ palette)
    np.testing.assert_array_equal(labelled.collections[1].get_offsets(), X[:3, :2])
    assert all("Testing" in ax.get_title() for ax in figure.axes)


def test_classic_plots_draw_on_the_current_or_the_given_axes():
    _, (given, current) = pyplot.subplots(1, 2)
    assert plot.plot_data_neutral(X) is current
    assert plot.plot_data_colored_by_responsibilities(X, np.eye(3)[LABELS].T, ax=given) is given
    assert [len(ax.collections) for ax in (given, current)] == [1, 1]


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
    for reach, patch in zip((1, 2), ax.patches, strict=True):
        edge = patch.get_patch_transform().transform(np.c_[np.cos(angles), np.sin(angles)])
        offsets = edge - mixture.means[0, [2, 0]]
        np.testing.assert_allclose(np.sum(offsets @ precision * offsets, axis=1), reach**2)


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
    assert list(plot.plot_convergence(model).lines[1].get_ydata()) == model.lower_bounds_


@pytest.mark.filterwarnings("ignore:The largest")
def test_selection_shows_each_type_and_rings_the_best():
    result = select_model(X, [2, 1], covariance_types=["tied", "diag"], n_init=1, random_state=0)
    ax, values = plot.plot_selection(result), [row["bic"] for row in result.table]
    assert [list(line.get_ydata()) for line in ax.lines] == [values[1::-1], values[:1:-1]]
    assert ax.collections[0].get_offsets().tolist() == [[result.best.n_components, min(values)]]


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: plot.plot_data_neutral(X[:, :1]), "one column"),
        (lambda: plot.plot_data_colored_by_labels(X, LABELS[1:]), "labels must have shape"),
        (lambda: plot.plot_data_overview(X, LABELS, np.eye(3)[LABELS]), "Transpose"),
        (lambda: plot.plot_mixture(Mixture(*start_for(X, 2)), columns="age"), "no column 'age'"),
        (lambda: plot.plot_convergence(GaussianMixture()), "Call fit"),
    ],
)
def test_bad_input_is_named_and_opens_no_figure(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert pyplot.get_fignums() == []
