"""Files as people save them give the clean file's rows, or a message that names the cause."""

import numpy as np
import pytest
from scipy.io import savemat

from gmm_accel._cli.reading import Dialect, Wanted, read

duckdb = pytest.importorskip("duckdb")

ROWS = np.array([[1.5, 20.25], [-3.25, 40.5], [5.125, 6.75], [7.5, 0.125]])
BODY = "".join(f"{a},{b}\n" for a, b in ROWS)
CLEAN = "a,b\n" + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def reading(tmp_path):
    def from_text(text, name="t.csv", wanted=None, **dialect):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, Dialect(**dialect), wanted or Wanted())

    return from_text


FORMS = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "T [1].TSV"}),
    "spaces": (CLEAN.replace(",", " "), {"sep": " "}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "decimal commas": (EUROPEAN, {}),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "empty rows": ("\n" + CLEAN.replace("5\n", "5\n\n,\n"), {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "spreadsheet title": ("Survey,\n,\n" + CLEAN, {}),
    "skipped title": ("Survey, spring, 2020\n\n" + CLEAN, {"skip": 2}),
    "row index": (",a,b\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(ROWS)), {}),
}


@pytest.mark.parametrize(("text", "flags"), FORMS.values(), ids=FORMS)
def test_reads_as_the_clean_file(text, flags, reading):
    rows = reading(text, **flags)
    np.testing.assert_array_equal(rows.values, ROWS)
    assert rows.names == ["a", "b"]


def test_without_a_header_the_first_row_is_data(reading):
    rows = reading(BODY)
    np.testing.assert_array_equal(rows.values, ROWS)
    assert rows.names is None


FAULTS = {
    "bad cell": (CLEAN.replace("6.75", "6.7x"), "Row 3 below the header, column 'b', holds '6.7x'"),
    "bad first cell": (BODY.replace("20.25", "x"), "Row 1, column 2, holds 'x'.*--no-header"),
    "empty cell": (CLEAN.replace("40.5", ""), "Row 2 .* column 'b', has no value.*--missing"),
    "#N/A": (CLEAN.replace("-3.25", "#N/A"), "Row 2 .* column 'a', has no value"),
    "infinity": (CLEAN.replace("40.5", "inf"), "Row 2 .* column 'b', is infinite"),
    "long row": (CLEAN.replace("40.5", "40,5"), "Line 3 has 3 cells"),
    "title": ("Survey\n\n" + CLEAN, "--skip 2"),
    "thousands or decimals": ("a;b\n1,234;1\n2,345;2\n", "'1,234'.*--decimal ','"),
    "one number or two": ("a\n1,5\n2,5\n3,5\n", "--decimal ','.*--skip 1"),
    "two separators": (EUROPEAN[4:], "--sep ';'"),
    "numbered header": ("0,1\n" + BODY, "--header"),
    "repeated name": ("a,a\n" + BODY, "'a' occurs twice"),
    "Latin-1": (CLEAN.replace("a", "é").encode("latin-1"), "--encoding"),
    "header alone": ("a,b\n", "no rows"),
    "nothing": ("", "empty"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_names_the_cause(text, message, reading):
    with pytest.raises(ValueError, match=message):
        reading(text)


def test_a_bad_cell_far_down_is_an_error(reading):
    with pytest.raises(ValueError, match="Row 40001 below the header, column 'a'"):
        reading("a,b\n" + BODY * 10_000 + "oops,1\n")


def test_text_columns_are_left_out_with_a_note(reading, capsys):
    assert reading("a,kind,b\n1,x,2\n3,y,4\n").values.tolist() == [[1, 2], [3, 4]]
    assert "Left out column 'kind' (text)" in capsys.readouterr().err


def test_columns_are_chosen_by_name_in_any_case_or_by_number(reading):
    text = "a,b,c,w\n1,2,NA,4\n5,6,7,8\n"
    rows = reading(text, wanted=Wanted(["C", "1"], weights="W", allow_missing=True))
    np.testing.assert_array_equal(rows.values, [[np.nan, 1], [7, 5]])
    assert (rows.names, rows.weights.tolist()) == (["c", "a"], [4, 8])
    assert reading(text, wanted=Wanted(exclude=["c"])).names == ["a", "b", "w"]


def test_parquet_keeps_its_names_and_numbers(tmp_path):
    path = tmp_path / "year=2020" / "t.parquet"
    path.parent.mkdir()
    duckdb.sql("FROM (VALUES (1, 2.5, 'x'), (3, 4.5, 'y')) t(a, b, c)").write_parquet(str(path))
    rows = read(path, Dialect(), Wanted())
    assert (rows.values.tolist(), rows.names) == ([[1, 2.5], [3, 4.5]], ["a", "b"])


def test_npy_stays_memory_mapped(tmp_path):
    np.save(tmp_path / "t.npy", ROWS)
    values = read(tmp_path / "t.npy", Dialect(), Wanted()).values
    assert isinstance(values, np.memmap)
    np.testing.assert_array_equal(values, ROWS)


def test_mat_gives_X_or_lists_its_matrices(tmp_path):
    path = tmp_path / "t.mat"
    savemat(path, {"A": ROWS.T, "X": ROWS})
    np.testing.assert_array_equal(read(path, Dialect(), Wanted()).values, ROWS)
    savemat(path, {"A": ROWS.T, "B": ROWS, "about": "text"})
    with pytest.raises(ValueError, match=r"A \(2x4\), B \(4x2\) with --variable"):
        read(path, Dialect(), Wanted())
    chosen = read(path, Dialect(variable="A", transpose=True), Wanted())
    np.testing.assert_array_equal(chosen.values, ROWS)


@pytest.mark.parametrize(
    ("name", "variable", "shape"),
    [
        ("faithful", None, (272, 2)),
        ("galaxies_uint16", None, (82, 1)),
        ("crabs_hdf5", "Xtest", (120, 5)),
    ],
)
def test_public_mat_files_load_the_right_way_round(name, variable, shape, shared):
    pytest.importorskip("h5py")
    assert read(shared / f"{name}.mat", Dialect(variable=variable), Wanted()).values.shape == shape


@pytest.mark.parametrize("name", ["t.mat", "t.npy", "t.parquet", "t.xlsx"])
def test_a_file_of_another_format_is_named(name, reading):
    with pytest.raises(ValueError, match=f"{name}: (This is not|It cannot be read|The name must)"):
        reading(CLEAN * 9, name)
