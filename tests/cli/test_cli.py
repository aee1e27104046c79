"""The commands, as a user runs them."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from scipy.io import savemat

from gmm_accel import GaussianMixture, MixtureClassifier, StudentMixture, bootstrap, load
from gmm_accel._cli import demo, main
from tests.helpers import blobs

pytest.importorskip("matplotlib")

X = blobs(n=150, d=2, gap=12)[0]


def write(name, rows, header):
    np.savetxt(name, rows, delimiter=",", header=header, comments="")


def numbers(text):
    return np.loadtxt(text.splitlines(), delimiter=",", skiprows=1)


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds data.csv, and returns what it printed."""
    monkeypatch.chdir(tmp_path)
    write("data.csv", X, "$x_1,=1+1")

    def command(line, status=0):
        try:
            ended = main(line.split())
        except SystemExit as stop:
            ended = stop.code
        printed = capsys.readouterr()
        assert ended == status, printed.err
        return printed.err if status else printed.out

    return command


def test_fit_reports_and_labels_as_the_library_does(run):
    report = json.loads(run("fit data.csv -k 3 --json --labels labels.csv"))
    model = GaussianMixture(3, random_state=0).fit(X)
    assert [report[key] for key in ("n_samples", "n_features", "n_components")] == [150, 2, 3]
    assert report["log_likelihood"] == pytest.approx(150 * model.score(X))
    assert report["bic"] == pytest.approx(model.bic(X))
    np.testing.assert_allclose(report["covariances"], model.covariances_)
    wanted = np.column_stack([model.predict(X), model.predict_proba(X), model.score_samples(X)])
    np.testing.assert_allclose(numbers(Path("labels.csv").read_text()), wanted, atol=1e-9)


def test_a_range_selects_by_bic(run):
    report = json.loads(run("fit data.csv -k 1-4 --covariance-type tied,diag --json"))
    assert (report["n_components"], len(report["selection"])) == (3, 8)
    assert report["bic"] == pytest.approx(min(row["bic"] for row in report["selection"]))


def test_all_types_are_mclusts_fourteen_and_names_take_any_case(run):
    report = json.loads(run("fit data.csv -k 1 --covariance-type all --json"))
    kinds = [row["covariance_type"] for row in report["selection"]]
    assert len(set(kinds)) == 14
    assert {"full", "tied_diag", "VVE", "EVI"} < set(kinds)
    assert "VEV covariance" in run("fit data.csv -k 1 --covariance-type vev")


def test_a_rank_gives_loadings_and_wider_rows_are_drawn_in_projection(run):
    write("wide.csv", blobs(n=90, d=4)[0], "a,b,c,d")
    report = json.loads(run("fit wide.csv -k 3 --rank 1 --max-iter 20 --json --plot p.svg"))
    assert (np.shape(report["loadings"]), report["covariances"]) == ((3, 4, 1), None)
    assert "Separating direction 1" in Path("p.svg").read_text()


def test_student_components_and_a_background_are_fitted_saved_and_described(run):
    rows = np.vstack([X, [[300, -300], [-300, 300]]])
    write("far.csv", rows, "a,b")
    printed = run("fit far.csv -k 3 --student --background --model m --labels l.csv")
    assert "3 Student components and a background" in printed
    model = StudentMixture(3, background=True, random_state=0).fit(rows)
    np.testing.assert_allclose(load("m").dof_, model.dof_)
    assert "probability_2,probability_background," in (text := Path("l.csv").read_text())
    assert numbers(text)[:, 0].tolist() == [*model.predict(X), -1, -1]
    assert run("info m") == load("m").summary() + "\n"


@pytest.mark.parametrize(
    ("names", "components"),
    [("cba", [2, 1, 0]), (["10", "9", "1.0"], [2, 1, 0]), ("201", [2, 0, 1])],
)
def test_known_classes_name_the_components(names, components, run):
    truth = blobs(n=150, d=2, gap=12)[1]
    cells = [names[k] if row < 30 else ["", "NA", "-1"][k] for row, k in enumerate(truth)]
    lines = [f"{cell},{a},{b}" for cell, (a, b) in zip(cells, X, strict=True)]
    Path("some.csv").write_text("\n".join(["kind,a,b", *lines]))
    report = json.loads(run("fit some.csv -k 1-4 --known kind --labels l.csv --json"))
    assert (report["columns"], sorted(report["classes"].values())) == (["a", "b"], [0, 1, 2])
    assert np.mean(numbers(Path("l.csv").read_text())[:, 0] == np.take(components, truth)) > 0.95
    assert "has 3 classes" in run("fit some.csv -k 2 --known kind", 1)


def test_errors_are_standard_errors_of_the_columns_in_order(run):
    errors = np.random.default_rng(0).uniform(0.1, 0.6, X.shape) * [1, 0.5]
    write("noisy.csv", np.column_stack([X, errors]), "a,b,ea,eb")
    line = "fit noisy.csv -k 3 --errors ea,eb --json --model m --labels l.csv --plot p.png"
    report = json.loads(run(line))
    model = GaussianMixture(3, random_state=0).fit(X, error_covariance=errors**2)
    np.testing.assert_allclose(report["covariances"], model.covariances_)
    densities = model.score_samples(X, error_covariance=errors**2)
    assert report["log_likelihood"] == pytest.approx(densities.sum())
    np.testing.assert_allclose(numbers(run("predict m noisy.csv --errors ea,eb"))[:, -1], densities)
    assert "one column for each of 'a', 'b', 'eb'" in run("fit noisy.csv -k 3 --errors ea", 1)


def test_weights_count_as_repeats(run):
    counts = np.arange(150) % 3
    write("weighted.csv", np.column_stack([X, counts]), "a,b,n")
    report = json.loads(run("fit weighted.csv -k 1 --weights n --json"))
    np.testing.assert_allclose(report["means"][0], np.repeat(X, counts, axis=0).mean(axis=0))


def test_the_classic_job_is_one_command(run):
    savemat("train.mat", {"X": X[:100], "y": X[:100, 0]})
    savemat("test.mat", {"X": X[100:]})
    assert "50 rows" in run("fit train.mat --test test.mat -k 3 --plot out.png --test-labels t.csv")
    assert Path("out.png").read_bytes().startswith(b"\x89PNG")
    assert numbers(Path("t.csv").read_text()).shape == (50, 5)


def test_predict_matches_columns_by_name(run):
    run("fit data.csv -k 3 --model m --labels labels.csv")
    write("other.csv", np.column_stack([X[:, 1], X.sum(axis=1), X[:, 0]]), "=1+1,extra,$X_1")
    np.testing.assert_allclose(
        numbers(run("predict m other.csv")), numbers(Path("labels.csv").read_text())
    )
    write("other.csv", X, "$x_1,y")
    assert "no column '=1+1'" in run("predict m other.csv", 1)


def test_predict_carries_columns_through_as_text(run):
    run("fit data.csv -k 3 --model m")
    Path("new.csv").write_text('id,label,$x_1,=1+1\n007,=A1,-1,2\n8,"x, y",3,4\n')
    header, *rows = run("predict m new.csv --keep id,label --keep $x_1").splitlines()
    assert header.startswith("id,kept_label,$x_1,label,")
    assert (rows[0][:12], rows[1][:11]) == ("007,'=A1,-1,", '8,"x, y",3,')


def test_advice_on_matrices_leads_to_the_right_rows(run):
    np.savez("sets.npz", first=X[:100].T, second=X[100:].T)
    line = "fit sets.npz -k 3 --json"
    assert "--variable" in run(line, 1)
    assert "--transpose" in run(f"{line} --variable first", 1)
    line += " --variable first --transpose --test sets.npz --test-variable second"
    report = json.loads(run(line))
    assert (report["n_samples"], report["test"]["n_samples"]) == (100, 50)


def test_samples_follow_the_model_and_their_names_stay_text(run):
    run("fit data.csv -k 3 --model m")
    run("sample m -n 4000 --seed 1 -o rows.csv")
    text = Path("rows.csv").read_text()
    assert text.startswith("$x_1,'=1+1\n")
    np.testing.assert_allclose(numbers(text).mean(0), load("m").mixture_.mean(), atol=0.4)
    assert len(numbers(run("predict m rows.csv"))) == 4000


def test_missing_cells_need_the_flag_which_the_model_remembers(run):
    write("missing.csv", np.vstack([X, [[1, np.nan]]]), "a,b")
    assert "--missing" in run("fit missing.csv -k 2", 1)
    run("fit missing.csv -k 2 --missing --model m")
    wanted = load("m").mixture_.marginal([0]).log_prob([[1.0]])[0]
    assert numbers(run("predict m missing.csv"))[-1, -1] == pytest.approx(wanted)


@pytest.mark.parametrize(
    ("line", "status", "cause"),
    [
        ("fit data.csv -k 9-1", 2, "1-9"),
        ("fit data.csv -k 2 --encoding base64", 2, "codec"),
        ("fit data.csv -k 2 --covariance-type low_rank", 1, "--rank"),
        ("fit data.csv -k 2 --rank 1 --student --model m", 1, "does not work with"),
        ("info data.csv", 1, "not a saved gmm_accel model"),
        ("fit absent.csv -k 2", 1, "absent.csv"),
        ("fit data.csv -k 200", 1, "n_components = 200"),
        ("fit data.csv -k 2 --labels ./data.csv", 1, "is an input"),
        ("fit data.csv -k 2 --model m --labels m", 1, "two outputs"),
        ("fit data.csv -k 2 --model m --labels no/l.csv", 1, "no folder"),
        ("fit data.csv -k 2 --model m --plot p.doc", 1, ".png"),
        ("fit data.csv -k 2 --model m --test absent.csv", 1, "absent.csv"),
        ("fit data.csv -k 2 --backend numpy --device cuda", 1, "not available"),
        ("predict data.csv data.csv", 1, "not a saved gmm_accel model"),
    ],
)
def test_an_error_is_one_line_and_writes_nothing(line, status, cause, run):
    before = Path("data.csv").read_bytes()
    (message,) = run(line, status).splitlines()
    assert cause in message
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"data.csv": before}


@pytest.mark.parametrize("module", ["openpyxl", "matplotlib"])
def test_a_missing_extra_is_named_before_the_fit(module, run, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    Path("data.csv").rename("data.xlsx")
    assert f"pip install {module}" in run("fit data.xlsx -k 2 --model m --plot p.png", 1)
    assert not Path("m").exists()


def test_info_lists_engines_and_help_has_examples(run):
    assert "portable, native" in run("info")
    for command in ("fit", "predict", "sample", "info", "demo"):
        assert f"examples:\n  gmm-accel {command}" in run(f"{command} --help")


def test_demo_fits_the_dithered_photograph_and_draws_it(run, monkeypatch):
    pixels = demo.photograph_pixels()
    assert (pixels.shape, pixels.dtype) == ((273_280, 3), np.float32)
    assert (pixels % 1).mean() == pytest.approx(0.5, abs=0.01)
    corner = demo._photograph()[:40, :60]
    monkeypatch.setattr(demo, "_photograph", lambda: corner)
    monkeypatch.setattr(demo, "_N_COLOURS", 2)
    assert "2,400 pixels" in run("demo")
    assert Path("demo.png").read_bytes().startswith(b"\x89PNG")


def test_the_module_runs_without_importing_optional_libraries():
    line = [sys.executable, "-X", "importtime", "-m", "gmm_accel", "--version"]
    done = subprocess.run(line, capture_output=True, text=True, check=True)
    imported = {entry.rpartition("|")[2].strip() for entry in done.stderr.splitlines()}
    assert "gmm_accel._cli" in imported
    assert not imported & {"torch", "cupy", "native", "matplotlib", "duckdb", "h5py", "openpyxl"}


def test_fit_keeps_columns_and_bootstraps(run):
    write("ids.csv", np.column_stack([np.arange(150) + 500, X]), "id,x,y")
    line = "fit ids.csv -k 3 --keep id --labels out.csv --bootstrap 50"
    assert "mean of y" in run(line)
    assert numbers(Path("out.csv").read_text())[:, 0].tolist() == list(range(500, 650))
    found = json.loads(run(line + " --json"))["bootstrap"]
    model = GaussianMixture(3, random_state=0).fit(X)
    wanted = bootstrap(model, X, n_resamples=50, random_state=0)
    assert np.allclose(found["standard_errors"]["means"], wanted.standard_errors["means"])
    assert np.allclose(found["intervals"]["weights"], wanted.intervals()["weights"])
    assert "--keep needs --labels" in run("fit ids.csv -k 3 --keep id", status=1)


def test_fit_chooses_among_ranks(run):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(300, 2)) @ rng.normal(size=(2, 8)) + 0.3 * rng.normal(size=(300, 8))
    write("wide.csv", rows, "a,b,c,d,e,f,g,h")
    line = "fit wide.csv -k 1 --rank 1-3 --covariance-type low_rank,diag --plot fit.png"
    report = json.loads(run(line + " --json"))
    assert [row.get("rank") for row in report["selection"]] == [1, 2, 3, None]
    assert np.shape(report["loadings"]) == (1, 8, 2)
    assert "covariance of rank 2" in run(line)


def test_censored_cells_are_fitted_and_scored_as_such(run):
    limit = round(float(np.quantile(X[:, 0], 0.2)), 2)
    cells = [f"<{limit},{y}" if x <= limit else f"{x},{y}" for x, y in X]
    Path("low.csv").write_text("\n".join(["x,y", *cells]))
    report = json.loads(run("fit low.csv -k 2 --censored --json --model m --plot fit.png"))
    limits = {"censoring": ([limit, -np.inf], None)}
    wanted = GaussianMixture(2, random_state=0).fit(np.maximum(X, [limit, -np.inf]), **limits)
    assert np.allclose(report["means"], wanted.means_)
    densities = numbers(run("predict m low.csv --censored"))[:, -1]
    assert np.allclose(densities, wanted.score_samples(X, **limits))
    assert np.isclose(densities.sum(), report["log_likelihood"])


def test_a_saved_classifier_predicts_its_classes(run):
    classes = np.array(["=low", "high"])[np.arange(150) % 3 // 2]
    model = MixtureClassifier({"=low": 2, "high": 1}, random_state=0).fit(X, classes)
    model.save("classes")
    head, *rows = (line.split(",") for line in run("predict classes data.csv").splitlines())
    assert head == ["label", "probability_=low", "probability_high", "log_density"]
    assert [row[0] for row in rows] == np.char.replace(model.predict(X), "=", "'=").tolist()
    assert np.allclose(np.array(rows)[:, 1:3].astype(float), model.predict_proba(X))
    assert "2 for '=low', 1 for 'high'" in run("info classes")
    assert numbers(run("sample classes -n 5")).shape == (5, 2)
    model.mixture_.save("bare")
    assert "holds a Mixture" in run("info bare", status=1)


def test_the_test_of_k_clusters_profiles_and_deviations(run):
    line = "fit data.csv -k 2-3 --ratio-test 19 --merge 2 --profiles p.png --labels l.csv"
    report = json.loads(run(f"{line} --json"))
    assert [row["p_value"] <= 0.05 for row in report["ratio_test"]] == [True, False]
    labels = numbers(Path("l.csv").read_text())
    assert np.mean(np.take(report["clusters"], labels[:, 0].astype(int)) == labels[:, -1]) > 0.97
    assert set(labels[:, -1]) == {0, 1}
    assert Path("p.png").stat().st_size > 5000
    text = run("fit data.csv -k 3 --merge")
    assert f"± {np.sqrt(report['covariances'][0][0][0]):.3g}" in text
    assert "joined components" in text


def test_ranges_of_columns(run):
    write("wide.csv", blobs(n=50, d=5)[0], "a,b,c,d,1-2")
    for flags, wanted in (
        ("--columns 2-4", "bcd"),
        ("--exclude 1-3,5", "d"),
        ("--columns 1-2", ["1-2"]),
    ):
        assert json.loads(run(f"fit wide.csv -k 1 --json {flags}"))["columns"] == list(wanted)
    assert "within its columns 1 to 5" in run("fit wide.csv -k 1 --columns 2-9", status=1)
