"""A run's figures, written into the docs and the README."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import report
from .runner import ROOT
from .workloads import MAIN

_RIVALS = ("scikit-learn", "mclust", "MixtureSameFamily", "astroML", "pygmmis", "flexmix", "gmr")


def update_docs(results: dict[str, Any]) -> None:
    page, device = ROOT / "docs" / "benchmarks.md", results["device"]
    _replace(page, device, report.markdown(results | {"absent": {}}))
    chart(results, page.with_name(f"benchmarks-{device}.png"))
    if device == "cpu":
        fits = report.comparisons(list(filter(_is_for_the_readme, results["records"])))
        _replace(ROOT / "README.md", "fits", f"{fits}\n\nHardware: {results['hardware']}.\n")
        _replace(ROOT / "README.md", "iterations", _iterations(results["records"]) + "\n")


def chart(results: dict[str, Any], path: Path) -> None:
    if find_spec("matplotlib"):
        from .chart import draw

        draw(results, path)


def _is_for_the_readme(record: report.Record) -> bool:
    """The headline cases, and every one in which another library is faster."""
    is_rival = record["status"] == "ok" and any(n in record.get("against", "") for n in _RIVALS)
    return bool(record.get("headline") or (is_rival and record["theirs"] < record["ours"]))


def _iterations(records: list[report.Record]) -> str:
    rows = []
    for name, n, d, k, kind, *_ in MAIN[:5]:
        some = report.select(records, suite="main", dtype="float32", workload=name)
        ours = report.shown(report.select(some, contender="native"), "iteration")
        rivals = report.is_scikit_learn, report.is_peer
        leads = (report.lead(some, "iteration", "native", rival) for rival in rivals)
        rows.append([f"{n:,} × {d}, K={k} {kind}", f"{ours} ms", *leads])
    header = ["one iteration", "gmm_accel", "lead over scikit-learn", "over the fastest peer"]
    return report.table(header, rows)


def _replace(page: Path, marker: str, text: str) -> None:
    """What stands between a marker's two lines."""
    between = re.compile(rf"(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)", re.DOTALL)
    updated, found = between.subn(lambda _: text, page.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{page} lacks the lines <!-- {marker} --> and <!-- /{marker} -->.")
    page.write_text(updated, encoding="utf-8")
