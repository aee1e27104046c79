"""Records as Markdown tables."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .contenders import CONTENDERS
from .runner import Record


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def figure(value: float) -> str:
    decimals = (abs(value) < 100) + (abs(value) < 10)
    return f"{value:,.{decimals}f}"


def select(records: Iterable[Record], **wanted: str) -> list[Record]:
    return [record for record in records if wanted.items() <= record.items()]


def distinct(records: Iterable[Record], key: str) -> list[str]:
    return list(dict.fromkeys(record[key] for record in records))


def shown(records: list[Record], key: str, unit: float = 1000) -> str:
    """One record's figure, or why there is none."""
    if not records:
        return "–"
    value = records[0].get(key)
    return figure(value * unit) if value is not None else records[0]["status"].replace("ok", "–")


def best(records: list[Record], key: str, chosen: Callable[[str], Any]) -> float | None:
    return min((r[key] for r in records if key in r and chosen(r["contender"])), default=None)


def lead(records: list[Record], key: str, ours: str, against: Callable[[str], Any]) -> str:
    mine, theirs = best(records, key, ours.__eq__), best(records, key, against)
    return f"{theirs / mine:.1f}×" if mine and theirs else "–"


def is_peer(name: str) -> bool:
    return CONTENDERS[name].engine is None and name != "reference"


def is_scikit_learn(name: str) -> bool:
    return name.startswith("scikit-learn")


def _by_workload(records: list[Record], key: str, unit: float = 1000) -> str:
    """Contenders down and workloads across, then the first contender's lead in time."""
    workloads = distinct(records, "workload")
    names = distinct([r for r in records if key in r or r["status"] != "ok"], "contender")
    columns = [select(records, workload=workload) for workload in workloads]
    rows = [
        [name, *(shown(select(column, contender=name), key, unit) for column in columns)]
        for name in names
    ]
    rivals = {"scikit-learn": is_scikit_learn}
    if any(is_peer(name) and not is_scikit_learn(name) for name in names):
        rivals["the fastest peer"] = is_peer
    for label, against in rivals.items() if key != "memory" else ():
        leads = (lead(column, key, names[0], against) for column in columns)
        rows.append([f"**{names[0]} over {label}**", *leads])
    return table(["", *workloads], rows)


def _main_tables(records: list[Record], heading: str) -> list[str]:
    parts, main = [], select(records, suite="main")
    for title, dtype, key, unit in (
        ("One iteration, float32, in ms", "float32", "iteration", 1000),
        ("One iteration, float64, in ms", "float64", "iteration", 1000),
        ("`predict`, float32, in ms", "float32", "predict", 1000),
        ("A fit's extra memory, float32, in MB", "float32", "memory", 1),
    ):
        some = select(main, dtype=dtype)
        if any(key in record or record["status"] != "ok" for record in some):
            parts += [f"{heading} {title}", _by_workload(some, key, unit)]
    for peak in select(records, suite="matrix_product", status="ok") if main else ():
        ours = select(main, contender=peak["contender"], dtype="float32", status="ok")
        shares = " | ".join(f"{record['gflops'] / peak['gflops']:.0%}" for record in ours)
        parts[1] += f"\n| rate, of a matrix product's {peak['gflops']:,.0f} GFLOP/s | {shares} |"
    return parts


def _growth(records: list[Record]) -> str:
    def row(workload: str) -> list[str]:
        some = select(records, workload=workload)
        times = (shown(select(some, contender=name), "iteration") for name in names)
        leads = (lead(some, key, "native", is_peer) for key in ("iteration", "predict"))
        return [workload, *times, *leads]

    names = "native", "scikit-learn"
    return table(["", *names, "lead", "lead in `predict`"], map(row, distinct(records, "workload")))


def comparisons(records: list[Record]) -> str:
    def row(record: Record) -> list[str]:
        if record["status"] != "ok":
            return [record["case"], record["status"], "", "", "", ""]
        note = record.get("note", "")
        if record.get("show_memory"):
            note = f"{shown([record], 'memory', 1)} MB of private memory"
        ours, theirs = shown([record], "ours"), shown([record], "theirs")
        ratio = record["theirs"] / record["ours"]
        ratio = f"{ratio:,.{(ratio < 1) + (ratio < 10)}f}×"
        return [record["what"], ours, record["against"], theirs, ratio, note]

    return table(["", "gmm_accel, ms", "against", "ms", "speed-up", "result"], map(row, records))


def _large_fits(records: list[Record]) -> str:
    def row(record: Record) -> list[str]:
        if record["status"] != "ok":
            return [record["case"], record["status"], "", "", "", ""]
        ours, theirs = shown([record], "ours"), shown([record], "theirs")
        k_means = shown([record], "k_means") if "k_means" in record else "absent"
        return [record["what"], ours, f"{record['passes']:.0f}", theirs, k_means, record["note"]]

    header = ["", "gmm_accel", "in exact passes", "scikit-learn", "faiss's k-means", "result"]
    return table(header, map(row, records))


def _huge(records: list[Record]) -> str:
    rows = [
        [
            r.get("workload", r["case"]),
            shown([r], "iteration"),
            shown([r], "predict"),
            shown([r], "memory", 1),
        ]
        for r in records
    ]
    return table(["", "iteration, ms", "`predict`, ms", "extra memory, MB"], rows)


def _default_fits(records: list[Record]) -> str:
    def cell(some: list[Record]) -> str:
        score = f" ({some[0]['score']:.3f})" if some and "score" in some[0] else ""
        return shown(some, "fit") + score

    names = distinct(records, "contender")
    rows = [
        [workload, *(cell(select(records, workload=workload, contender=name)) for name in names)]
        for workload in distinct(records, "workload")
    ]
    return table(["", *names], rows)


def _checks(records: list[Record]) -> str:
    def cell(some: list[Record]) -> str:
        if not some or "difference" not in some[0]:
            return shown(some, "difference")
        return f"{some[0]['status']}: {some[0]['difference']:.1e}, by {some[0]['engine']}"

    names = distinct(records, "contender")
    rows = [
        [what, *(cell(select(records, what=what, contender=name)) for name in names)]
        for what in distinct([record for record in records if "what" in record], "what")
    ]
    return table(["", *names], rows)


def markdown(results: dict[str, Any], heading: str = "###") -> str:
    records = results["records"]
    parts = [f"Hardware: {results['hardware']}.", f"Versions: {results['versions']}."]
    if results.get("commit"):
        parts.append(f"Commit: {results['commit']}.")
    if results["scale"] != 1:
        parts.append(f"The workloads have {results['scale']:g} times their usual rows.")
    if results["absent"]:
        absent = "; ".join(f"{name} ({why})" for name, why in results["absent"].items())
        parts.append(f"Absent: {absent}.")
    if checks := [record for record in records if record["suite"].startswith("check")]:
        parts += [f"{heading} Differences from the portable engine", _checks(checks)]
    records = [record for record in records if record not in checks]
    parts += _main_tables(records, heading)
    sections = {
        "whole_fit": ("Whole fits, with each library's defaults", comparisons),
        "large_fit": ("Large fits, with each library's defaults, in ms", _large_fits),
        "growth": ("Other shapes: one float32 iteration, in ms", _growth),
        "small": ("A small model", _huge),
        "huge": ("Large models", _huge),
        "default_fit": ("A default fit in ms, and its mean log-likelihood", _default_fits),
    }
    for suite, (title, render) in sections.items():
        if some := select(records, suite=suite):
            parts += [f"{heading} {title}", render(some)]
    rest = [r for r in records if r["suite"] not in ("main", "matrix_product", *sections)]
    titles = {"table": "Ordinary tables", "": "Features", "family": "Richer models"}
    for title in titles.values():
        if some := [r for r in rest if titles.get(r["suite"].split("_")[0], "Features") == title]:
            parts += [f"{heading} {title}", comparisons(some)]
    return "\n\n".join(parts) + "\n"


def comparison(revision: str, before: list[Record], after: list[Record]) -> str:
    rows = []
    for new in after:
        old = select(before, case=new["case"], contender=new["contender"])
        known = old and "iteration" in old[0] and "iteration" in new
        ratio = f"{old[0]['iteration'] / new['iteration']:.2f}×" if known else "–"
        times = shown(old, "iteration"), shown([new], "iteration")
        rows.append([f"{new['contender']}: {new['case']}", *times, ratio])
    return table(["one iteration, ms", revision, "this tree", "speed-up"], rows)
