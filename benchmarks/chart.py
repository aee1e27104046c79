"""The time of an iteration as a bar chart."""

import textwrap
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .contenders import CONTENDERS
from .report import distinct, select, shown

_OURS, _OTHERS = "#0072B2", "#999999"


def draw(results: dict[str, Any], path: Path) -> None:
    records = select(results["records"], suite="main", dtype="float32")
    records = [record for record in records if record["contender"] != "reference"]
    if not records:
        return
    names, workloads = distinct(records, "contender"), distinct(records, "workload")
    colours = [_OURS if CONTENDERS[name].engine else _OTHERS for name in names]
    columns = min(len(workloads), 3)
    rows = -(-len(workloads) // columns)
    figure = Figure(figsize=(11, 1 + rows * (0.7 + 0.24 * len(names))), layout="constrained")
    panels = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    for axes, workload in zip(panels, workloads, strict=False):
        cells = [select(records, workload=workload, contender=name) for name in names]
        times = [1000 * cell[0].get("iteration", 0) if cell else 0 for cell in cells]
        bars = axes.barh(names, times, color=colours)
        axes.bar_label(bars, [shown(cell, "iteration") for cell in cells], padding=3, fontsize=9)
        axes.set(title=workload, xticks=[])
        axes.set(xlim=(0, 1.2 * max(times) or 1), ylim=(len(names) - 0.4, -0.6))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    for axes in panels[len(workloads) :]:
        axes.set_visible(False)
    figure.suptitle("Milliseconds for one EM iteration in float32 (gmm_accel in blue)")
    figure.supxlabel(
        "\n".join([results["hardware"], *textwrap.wrap(results["versions"], 170)]), fontsize=8
    )
    figure.savefig(path, dpi=100)
