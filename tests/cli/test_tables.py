"""Files as people save them give the clean file's rows, or a message that names the cause."""

import gzip
import shlex

import numpy as np
import pytest
from scipy.io import savemat
from sklearn.datasets import load_digits, load_iris, load_wine

from gmm_accel._cli import parser
from gmm_accel._cli.reading import Dialect, Roles, read

ROWS = np.array([[1.5, 20.25], [-3.25, 40.5], [5.125, 6.75], [7.5, 0.125]])
BODY = "".join(f"{a},{b}\n" for a, b in ROWS)
CLEAN = "a,b\n" + BODY
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")


@pytest.fixture
def reading(tmp_path):
    def from_text(text, name="t.csv", roles=None, **dialect):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return read(tmp_path / name, Dialect(**dialect), roles or Roles())

    return from_text


def lines(template, head="", first=1):
    """The rows as `template` writes a row's number and its two values."""
    return head + "".join(template.format(n, *row) + "\n" for n, row in enumerate(ROWS, first))


FORMS = {
    "clean": (CLEAN, {}),
    "semicolons": (CLEAN.replace(",", ";"), {}),
    "tabs": (CLEAN.replace(",", "\t"), {"name": "T [1].TSV"}),
    "spaces": (CLEAN.replace(",", " "), {"sep": " "}),
    "aligned": (lines("{1:10}{2:8}", "  a \t b\n"), {"name": "t.dat"}),
    "R's write.table": (lines('"{0}" {1} {2}', '"a" "b"\n', first=7), {}),
    "R without quotes": (lines("{0}\t{1}\t{2}", "a\tb\n"), {}),
    "R's named rows": (lines("car{0} {1} {2}", "a b\n"), {}),
    "savetxt": (lines("{1:.18e} {2:.18e}", "# a b\n"), {}),
    "savetxt with commas in the header": (lines("{1} {2}", "# made today\n# a,b\n"), {}),
    "comments": ('# 5" disks\n#none\n' + CLEAN.replace("40.5\n", "40.5\n# 1,2\n"), {}),
    "title": ("Survey\nof 2020\n\n" + CLEAN, {}),
    "title with commas": ("Survey, spring, 2020\n" + CLEAN, {}),
    "title over spaces": ("Old Faithful\n\n" + CLEAN.replace(",", " "), {}),
    "mixed line ends": (CLEAN.replace("\n", "\r\n", 1).replace("40.5\n", "40.5\r"), {}),
    "Excel's hint": ("sep=:\n" + CLEAN.replace(",", ":"), {}),
    "gzip": (gzip.compress(CLEAN.encode()), {"name": "t.csv.GZ"}),
    "Windows-1252": (("€\n" + CLEAN).encode("cp1252"), {"encoding": "cp1252"}),
    "numbers within text": (lines("Room 10{0} of 200,{1},{2}", "where,a,b\n"), {}),
    "times and dates": (
        lines("12:3{0},0{0}.02.2024,2024-01-0{0} 10:00,{1},{2}", "t,d,s,a,b\n"),
        {},
    ),
    "text with numbers": (lines('{0} Jan,"(1.5, {0}]",{1},{2},mean', "d,bin,a,b,c\n"), {}),
    "stamps": (lines("2024-01-01 10:00:0{0}.5,2024-01-01T10:00:01.5Z,{1},{2}", "s,t,a,b\n"), {}),
    "categories like statistics": (lines("{1},{2},Average,N", "a,b,grade,side\n"), {}),
    "names that begin with #": (lines("#{0},{1},{2}", "id,a,b\n"), {}),
    "spaces and decimal commas": (EUROPEAN.replace(";", " "), {}),
    "padded": (CLEAN.replace(",", " , "), {}),
    "decimal commas": (EUROPEAN, {}),
    "byte-order mark and CRLF": ("\ufeff" + CLEAN.replace("\n", "\r\n"), {}),
    "UTF-16": (CLEAN.encode("utf-16"), {"encoding": "utf-16"}),
    "empty rows": ("\n" + CLEAN.replace("5\n", "5\n\n,\n"), {}),
    "trailing separator": (CLEAN.replace("\n", ",\n"), {}),
    "spreadsheet title": ("Survey,\n,\n" + CLEAN, {}),
    "skipped title": ("Survey, spring, 2020\n\n" + CLEAN, {"skip": 2}),
    "many comments": ("# %ECSV 1.0\n" + "#  item 1\n" * 3000 + CLEAN, {}),
    "catalogue": (
        "#RESOURCE=2\n"
        + "#Column\ta\t(F8.3)\n" * 9
        + lines("{1:8}\t{2:8}", "\na\tb\nsolMass\t \n---\t---\n"),
        {},
    ),
    "units": ("a,b\ncm,km/s\n" + BODY, {}),
    "units in brackets": ("a b\n[solMass] (-)\n" + BODY.replace(",", " "), {}),
    "other units": ("a,b\nlength,mass\n" + BODY, {"header": True}),
    "psql": (lines(" {1:6} | {2:6}", "  a  |  b\n-----+-----\n") + "(4 rows)\n", {}),
    "mysql": (
        lines("| {1} | {2} |", "+---+---+\n| a | b |\n+---+---+\n")
        + "+---+---+\n4 rows in set (0.00 sec)\n",
        {},
    ),
    "sqlite": (lines("{1:<8}{2}", "a       b\n------  -----\n"), {}),
    "sqlcmd": ("a,b\n----,----\n" + BODY + "\n(4 rows affected)\n", {}),
    "total": (lines("x{0},{1},{2}", "name,a,b\n") + "Total,10.88,67.62\n", {}),
    "total of one column": (lines("x{0},{1},{2}", "name,a,b\n") + "TOTAL:,,67.625\n", {}),
    "total in another language": (
        lines("x{0},{1},{2}", "name,a,b\n") + "Razem,10.875,67.625\n",
        {},
    ),
    "total without a label": (CLEAN + "10.875,67.625\n", {}),
    "total on top": (lines("x{0},{1},{2}", "name,a,b\nAll,10.875,67.625\n"), {}),
    "subtotals": (
        "name,a,b\nw,1.5,20.25\nx,-3.25,40.5\nSubtotal,-1.75,60.75\ny,5.125,6.75\nz,7.5,0.125\n"
        "Subtotal,12.625,6.875\nGrand total,10.875,67.625\n",
        {},
    ),
    "a group of one row": (
        "name,a,b\nw,1.5,20.25\nA total,1.5,20.25\nB total,9.4,47.4\nx,-3.25,40.5\ny,5.125,6.75\n"
        "z,7.5,0.125\nGrand total,10.9,67.6\n",
        {},
    ),
    "a category named total": (lines("{1},{2},total knee", "a,b,kind\n"), {}),
    "cells like a footer": (lines("2 row {1} {2}", "n kind a b\n"), {"roles": Roles(["a", "b"])}),
    "a title over a rule": (
        lines("|{1}|{2}|", "Survey\n|a|b|\n|---|---|\n") + "Time: 0.4 ms\n",
        {},
    ),
    "a firm named Total": (lines("Total {0},{1},{2}", "name,a,b\n"), {}),
    "row index": (",a,b\n" + "".join(f"{n},{a},{b}\n" for n, (a, b) in enumerate(ROWS)), {}),
}


@pytest.mark.parametrize(("text", "flags"), FORMS.values(), ids=FORMS)
def test_reads_as_the_clean_file(text, flags, reading):
    rows = reading(text, **flags)
    np.testing.assert_array_equal(rows.values, ROWS)
    assert rows.names == ["a", "b"]


BARE = {
    "commas": BODY,
    "MATLAB's save -ascii": lines("  {1: .7e}  {2: .7e}"),
    "semicolons and decimal commas": EUROPEAN[4:],
    "title": "Survey\n" + BODY,
    "numbers within text": lines("Sample {0},{1},{2}"),
}


@pytest.mark.parametrize("text", BARE.values(), ids=BARE)
def test_without_a_header_the_first_row_is_data(text, reading):
    rows = reading(text)
    np.testing.assert_array_equal(rows.values, ROWS)
    assert rows.names is None


FAULTS = {
    "bad cell": (CLEAN.replace("6.75", "6.7x"), "Row 3 below the header, column 'b', holds '6.7x'"),
    "bad first cell": (BODY.replace("20.25", "x"), "Line 1, column 2, holds 'x'.*--no-header"),
    "#N/A": (CLEAN.replace("-3.25,40.5", "#N/A,#N/A"), "Row 2 .* column 'a', has no value"),
    "infinity": (CLEAN.replace("40.5", "inf"), "Row 2 .* column 'b', is infinite"),
    "long row": (CLEAN.replace("40.5", "40,5"), "Line 3 has 3 cells"),
    "commas twice over": (CLEAN.replace(".", ","), "Line 2 has 4 cells"),
    "gap between spaces": ("   a    b\n 1.5 20.5\n     40.5\n 5.5  6.5\n", "Line 3 .* Write NA"),
    "Fortran's exponent": ("1.0D+01 2\n3.0D+00 4\n", "holds '1.0D.01'"),
    "two rows of text": ("a,b\nlength,mass\n" + BODY, "Lines 1 and 2"),
    "censored": ("a\n<4.2\n5\n6\n", "Row 1 .* holds '<4.2'.*--censored"),
    "mostly censored": ("a,b\n" + "<1,2\n" * 30 + "3,4\n", "--censored"),
    "code": (CLEAN.replace("6.75", "."), "--na='.'"),
    "not detected": ("a,b\nND,2\n<0.5,3\n" + BODY, "holds 'ND'.*detection limit"),
    "mostly not detected": ("a,b\n" + "BDL,2\n" * 30 + "3,4\n", "holds 'BDL'.*detection limit"),
    "two separators": (lines("{1},{1};{2}"), "numbers in cells such as"),
    "LIBSVM": (lines("{0} 1:{1} 2:{2}"), "numbers in cells such as '1:1.5'"),
    "LIBSVM of whole numbers": (lines("7 1:{0} 2:{0}"), "numbers in cells such as '1:1'"),
    "LIBSVM like times": (lines("7 1:2{0} 2:3{0}"), "numbers in cells such as '1:21'"),
    "names and values": (lines("7 a={1} b={2}"), "numbers in cells such as 'a=1.5'"),
    "whole numbers with units": (lines("{1},{0}kg", "a,b\n"), "Column 'b' has numbers"),
    "units in the cells": (lines("{1},{2} kg", "a,b\n"), "Column 'b' has numbers.*'20.25 kg'"),
    "errors in the cells": (lines("{1},{2} ± 0.1", "a,b\n"), "Column 'b' has numbers"),
    "lists": (lines("[{1}, {2}, {2}]"), "numbers in cells"),
    "repeated name": ("a,a\n" + BODY, "'a' occurs twice"),
    "endless quote": (CLEAN + '"' + BODY * 9000, "stray quote"),
    "header alone": ("a,b\n", "no rows"),
    "nothing": ("", "empty"),
}


@pytest.mark.parametrize(("text", "message"), FAULTS.values(), ids=FAULTS)
def test_names_the_cause(text, message, reading):
    with pytest.raises(ValueError, match=message):
        reading(text)


def written(rows):
    return "a,b\n" + "".join(f"{a},{b}\n" for a, b in rows)


LONG = np.column_stack([np.arange(20) % 7 + 0.5, np.arange(20) % 5 + 1])
NUMBERED = np.column_stack([[7, 8, 4, 2], ROWS[:, 0]])
ADVICE = {
    "--skip 1": [
        ("Old Faithful\n" + CLEAN.replace(",", " "), ROWS),
        ("Survey\n" + "".join(f"{n:g};{a}\n" for n, a in NUMBERED), NUMBERED),
        ("Survey,spring\n" + lines("{1},{2},{1},{2}"), np.hstack([ROWS, ROWS])),
    ],
    "--header": [
        ("0,1\n" + BODY, ROWS),
        ("a,2020\n" + BODY, ROWS),
        ("1999,2020\n" + BODY, ROWS),
        (lines("{0} {1} {2}", "a b\n", first=7), ROWS),
    ],
    "--no-header": [("0,1\n" + BODY, [[0, 1], *ROWS])],
    "--decimal ','": [
        ("a;b\n1,234;1\n2,345;2\n", [[1.234, 1], [2.345, 2]]),
        ("a\n1,5\n2,5\n3,5\n", [[1.5], [2.5], [3.5]]),
        ("a;b\n1.234;1\n2.340;2\n", [[1234, 1], [2340, 2]]),
        ("a\tb\n1.234\t1\n2.340\t2\n", [[1234, 1], [2340, 2]]),
        ("a b\n1.234 1\n950 2\n", [[1234, 1], [950, 2]]),
        ("a;b\n" + "950;1\n" * 1500 + "1.234;2\n", [[950, 1]] * 1500 + [[1234, 2]]),
        ("a;b\n1.234.567;1\n950;2\n", [[1234567, 1], [950, 2]]),
        ("a;b\n1.234,5;1\n2.340;2\n", [[1234.5, 1], [2340, 2]]),
    ],
    "--decimal '.'": [("a;b\n1.234;1\n2.345;2\n", [[1.234, 1], [2.345, 2]])],
    "--skip-last 1": [
        (lines("x{0},{1},{2}", "name,a,b\n") + f"{label},2.7,16.9\n", ROWS)
        for label in ("Mean", "average:", "Std. Dev.", "SD", "N", "median", "Max")
    ]
    + [(written(LONG) + "{:.3f},{:.3f}\n".format(*LONG.mean(axis=0)), LONG)],
    "--skip-last 2": [
        (lines("{0}x,{1},{2}", "id,a,b\n") + "SD,4.7,17.8\nN,4,4\n", ROWS),
        (written([*LONG, LONG.std(axis=0, ddof=1), LONG.mean(axis=0)]), LONG),
        (written([*LONG, [20, 20], LONG.mean(axis=0)]), LONG),
    ],
    "--decimal ',' --sep ,": [("a,b\n1.234,5\n950,2\n", [[1234, 5], [950, 2]])],
    "--skip-last 3": [
        (lines("{0}x,{1},{2}", "id,a,b\n") + "count,4,4\nmean,2.7,16.9\nstd,4.7,17.8\n", ROWS),
        (lines("{0}x,{1},{2}", "id,a,b\n") + "Mean,2.7,16.9\nSD,4.7,17.8\nSkew,0,1\n", ROWS),
    ],
    "--na='b'=none": [(written([*LONG, [1, 9999]]), [*LONG, [1, 9999]])],
    "--missing --na='b'=99": [
        (
            written([*LONG, [99, 99]] * np.array([30, 1])).replace("2970", "99"),
            [*LONG * [30, 1], [99, np.nan]],
        )
    ],
    "--encoding cp1252": [(CLEAN.replace("a", "€").encode("cp1252"), ROWS)],
    "--encoding utf-16": [(CLEAN.encode("utf-16"), ROWS)],
    "--sep :": [(CLEAN.replace(",", ":"), ROWS)],
    "--missing": [
        ("a,b\n1,\n3,4\n5\n7,8\n", [[1, np.nan], [3, 4], [5, np.nan], [7, 8]]),
    ],
    "--exclude 1": [(lines("{0},{1},{2}", "n,a,b\n"), ROWS), ("a,b\n1,2\nx,4\n", [[2], [4]])],
    "--columns 1,3": [(lines("{1},{1},{2}", "a,a,b\n"), ROWS)],
}


@pytest.mark.parametrize(
    ("flags", "text", "wanted"),
    [(flags, *case) for flags, cases in ADVICE.items() for case in cases],
    ids=[flags for flags, cases in ADVICE.items() for _ in cases],
)
def test_the_advised_flag_gives_the_right_rows(flags, text, wanted, reading, capsys):
    try:
        reading(text)
        said = capsys.readouterr().err
    except ValueError as error:
        said = str(error)
    is_users_choice = flags.startswith(("--sep", "--exclude", "--columns"))
    assert (flags.split()[0] if is_users_choice else flags) in said
    given = parser().parse_args(["fit", "t.csv", "-k", "1", *shlex.split(flags)])
    choice = Roles(given.columns, given.exclude, allow_missing=given.missing)
    rows = reading(text, roles=choice, **vars(Dialect.of(given)))
    np.testing.assert_array_equal(rows.values, wanted)


def test_a_total_is_noted_and_later_rows_keep_their_numbers(reading, capsys):
    text = "id,a,b\n7,1,2\n3,3,4\nTotal,4,6\n9,5,\n"
    with pytest.raises(ValueError, match="Row 4 below the header, column 'b', has no value"):
        reading(text)
    assert "Row 3 below the header ('Total') is the total" in capsys.readouterr().err
    rows = reading(text, roles=Roles(texts=["id"], allow_missing=True))
    assert rows.texts["id"].tolist() == ["7", "3", "9"]
    assert len(reading("a\n1\n2\n3\n").values) == 3
    assert len(reading("a\n1\n-1\n2\n-2\n1\n-1\n2\n-1\n1\n2\n").values) == 10
    assert len(reading("n,a\nx,1\ny,5\nTotal,3\nz,7\n").values) == 4
    assert "Row 3 below the header is labelled 'Total'" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "values", "is_noted"),
    [
        ("patient", np.random.default_rng(0).choice(90_000, 60, replace=False), True),
        ("visit", np.arange(60) % 4, True),
        ("subject_id", np.arange(60) // 3 * 7, True),
        ("age", np.random.default_rng(0).integers(20, 70, 60), False),
        ("acid", np.random.default_rng(0).integers(0, 2, 60), False),
    ],
)
def test_a_column_like_an_id_is_noted(name, values, is_noted, reading, capsys):
    reading(f"{name},x\n" + "".join(f"{value},{value / 7.3}\n" for value in values))
    assert (f"{name!r}, which may be an ID" in capsys.readouterr().err) == is_noted


def test_codes_for_missing_values_hold_in_any_format(reading, tmp_path):
    wanted, rows = Roles(allow_missing=True), [[np.nan, np.nan], [1.5, np.nan], [2, 3]]
    for text in "a,b\n.,.\n1.5,-99.0\n2,3\n", "a;b\n-99;.\n1,5;-99,00\n2;3\n":
        np.testing.assert_array_equal(reading(text, roles=wanted, na=["-99", "."]).values, rows)
    np.save(tmp_path / "t.npy", np.nan_to_num(rows, nan=-99).astype("float32"))
    np.testing.assert_array_equal(
        read(tmp_path / "t.npy", Dialect(na=["-99"]), wanted).values, rows
    )


@pytest.mark.parametrize(
    ("values", "code"),
    [(np.arange(60) % 5 + 1, code) for code in (-99, -9, -7, 99, 9999, -999.9, 9999999, -32768)]
    + [
        (np.arange(60) * 3000, -99),
        (np.arange(60) + 18, 999),
        (np.arange(60) % 2, 99),
        (np.arange(60) * 80, 9999),
    ],
)
def test_a_code_for_no_answer_is_refused(values, code, reading):
    with pytest.raises(ValueError, match=f"Column 'b' holds {code}.*--na='b'={code}"):
        reading(written(enumerate([*values, code])))


def test_ordinary_values_are_not_taken_for_codes_or_summaries(reading):
    rng = np.random.default_rng(0)
    tables = [load_digits().data, load_wine().data, load_iris().data]
    tables += [rng.poisson(rate, (200, 30)) for rate in (0.5, 3, 90)]
    tables += [rng.normal(0, 50, (200, 30)).round()]
    for table in tables:
        text = "".join(",".join(map(str, row)) + "\n" for row in table)
        np.testing.assert_array_equal(reading(text, header=False).values, table)


def test_a_code_may_be_for_one_column(reading):
    rows = reading("age,q\n99,99\n30,2\n", roles=Roles(allow_missing=True), na=["Q=99"])
    np.testing.assert_array_equal(rows.values, [[99, np.nan], [30, 2]])
    with pytest.raises(ValueError, match="no column 'r'"):
        reading(CLEAN, na=["r=99"])


def test_censored_cells_give_their_limits(reading):
    rows = reading("a;b\n<4,2;1\n4,2;>= 9\n5;≤2\n", censored=True)
    assert rows.values.tolist() == [[4.2, 1], [4.2, 9], [5, 2]]
    assert rows.limits[0].tolist() == [[4.2, -np.inf], [-np.inf, -np.inf], [-np.inf, 2]]
    assert rows.limits[1].tolist() == [[np.inf, np.inf], [np.inf, 9], [np.inf, np.inf]]
    assert reading("age,x\n<18,1\n18-64,2\n>64,3\n").names == ["x"]
    assert reading("region,<18,>65\nA,2,3\nB,6,5\n").names == ["<18", ">65"]


def test_a_cell_that_spans_lines_is_noted(reading, capsys):
    assert len(reading('a,b\n1,x\n2,"y\n3,z\n4,w"\n5,v\n').values) == 3
    assert "Lines 3 to 5 are one row" in capsys.readouterr().err


def test_columns_are_set_aside_as_written_or_as_errors(reading):
    rows = reading("id,a,e\n007,1,0.5\n1e3,2,0\n", roles=Roles(texts=["ID"], errors=["e"]))
    assert (rows.names, rows.variances.tolist()) == (["a"], [[0.25], [0]])
    assert rows.texts["id"].tolist() == ["007", "1e3"]
    with pytest.raises(ValueError, match="Row 2 below the header, column 'e', holds -1"):
        reading("a,e\n1,1\n2,-1\n", roles=Roles(errors=["e"]))


def test_a_bad_cell_far_down_is_an_error(reading):
    with pytest.raises(ValueError, match="Row 40001 below the header, column 'a'"):
        reading("a,b\n" + BODY * 10_000 + "oops,1\n")


def test_text_columns_are_left_out_with_a_note(reading, capsys):
    assert reading("a,kind,b\n1,x,2\n3,y,4\n").values.tolist() == [[1, 2], [3, 4]]
    assert "Left out column 'kind' (text)" in capsys.readouterr().err


def test_columns_are_chosen_by_name_in_any_case_or_by_number(reading):
    text = "a,b,c,w\n1,2,NA,4\n5,6,7,8\n"
    rows = reading(text, roles=Roles(["C", "1"], weights="W", allow_missing=True))
    np.testing.assert_array_equal(rows.values, [[np.nan, 1], [7, 5]])
    assert (rows.names, rows.weights.tolist()) == (["c", "a"], [4, 8])
    assert reading(text, roles=Roles(exclude=["c"])).names == ["a", "b", "w"]


def test_parquet_keeps_its_names_and_numbers(tmp_path):
    duckdb = pytest.importorskip("duckdb")
    path = tmp_path / "year=2020" / "t.parquet"
    path.parent.mkdir()
    duckdb.sql("FROM (VALUES (1, 2.5, 'x'), (NULL, 4.5, NULL)) t(a, b, c)").write_parquet(str(path))
    rows = read(path, Dialect(), Roles(allow_missing=True, texts=["c"]))
    np.testing.assert_array_equal(rows.values, [[1, 2.5], [np.nan, 4.5]])
    assert (rows.names, rows.texts["c"].tolist()) == (["a", "b"], ["x", ""])


def test_xlsx_gives_its_first_sheet_or_the_named_one(tmp_path, capsys):
    book, path = pytest.importorskip("openpyxl").Workbook(), tmp_path / "t.xlsx"
    for sheet, factor in (book.active, 1), (book.create_sheet("twice"), 2):
        for row in ["Survey"], [], ["a", "b"], *(factor * ROWS).tolist():
            sheet.append(row)
    book.save(path)
    rows = read(path, Dialect(), Roles())
    assert (rows.values.tolist(), rows.names) == (ROWS.tolist(), ["a", "b"])
    assert "--sheet" in capsys.readouterr().err
    given = parser().parse_args(["fit", "t.xlsx", "-k", "1", "--sheet", "twice"])
    np.testing.assert_array_equal(read(path, Dialect.of(given), Roles()).values, 2 * ROWS)


def test_a_structured_array_keeps_its_names(tmp_path):
    records = np.rec.fromarrays([*ROWS.T, list("wxyz")], names="a,b,c")
    np.save(tmp_path / "t.npy", records)
    np.savez(tmp_path / "t.npz", table=records, n=4)
    for name in "t.npy", "t.npz":
        rows = read(tmp_path / name, Dialect(), Roles())
        assert (rows.values.tolist(), rows.names) == (ROWS.tolist(), ["a", "b"])


def test_a_row_vector_is_a_column_unless_the_model_is_that_wide(tmp_path):
    savemat(path := tmp_path / "t.mat", {"x": ROWS[:, 0]})
    np.testing.assert_array_equal(read(path, Dialect(), Roles()).values, ROWS[:, :1])
    assert read(path, Dialect(), Roles(fitted_width=4)).values.shape == (1, 4)


def test_npy_stays_memory_mapped(tmp_path):
    np.save(tmp_path / "t.npy", ROWS)
    values = read(tmp_path / "t.npy", Dialect(), Roles()).values
    assert isinstance(values, np.memmap)
    np.testing.assert_array_equal(values, ROWS)


def test_mat_gives_X_or_lists_its_matrices(tmp_path):
    path = tmp_path / "t.mat"
    savemat(path, {"A": ROWS.T, "X": ROWS})
    np.testing.assert_array_equal(read(path, Dialect(), Roles()).values, ROWS)
    savemat(path, {"A": ROWS.T, "B": ROWS, "about": "text"})
    with pytest.raises(ValueError, match=r"A \(2x4\), B \(4x2\) with --variable"):
        read(path, Dialect(), Roles())
    chosen = read(path, Dialect(variable="A", transpose=True), Roles())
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
    assert read(shared / f"{name}.mat", Dialect(variable=variable), Roles()).values.shape == shape


@pytest.mark.parametrize("suffix", ["mat", "npy", "npz", "gz", "parquet", "xlsx", "doc"])
def test_a_file_of_another_format_is_named(suffix, reading):
    pytest.importorskip({"parquet": "duckdb", "xlsx": "openpyxl"}.get(suffix, "numpy"))
    with pytest.raises(ValueError, match=f"t.{suffix}: (This is not a whole|The name must)"):
        reading(CLEAN * 9, f"t.{suffix}")
