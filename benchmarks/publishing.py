"""A run's figures, written into the manual."""

import re
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from . import report
from .runner import ROOT


def update_docs(results: dict[str, Any]) -> None:
    page, device = ROOT / "docs" / "benchmarks.md", results["device"]
    _replace(page, device, report.markdown(results | {"absent": {}}))
    chart(results, page.with_name(f"benchmarks-{device}.png"))


def chart(results: dict[str, Any], path: Path) -> None:
    if find_spec("matplotlib"):
        from .chart import draw

        draw(results, path)


def _replace(page: Path, marker: str, text: str) -> None:
    """What stands between a marker's two lines."""
    between = re.compile(rf"(?<=<!-- {marker} -->\n).*(?=<!-- /{marker} -->)", re.DOTALL)
    updated, found = between.subn(lambda _: text, page.read_text(encoding="utf-8"))
    if not found:
        raise SystemExit(f"{page} lacks the lines <!-- {marker} --> and <!-- /{marker} -->.")
    page.write_text(updated, encoding="utf-8")
