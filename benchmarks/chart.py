"""The time of an iteration as a bar chart."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from .contenders import CONTENDERS
from .report import distinct, select, shown
from .workloads import MAIN

_OURS, _OTHERS = "#0072B2", "#999999"


def draw(results: dict[str, Any], path: Path) -> None:
    records = select(results["records"], suite="main", dtype="float32")
    records = [record for record in records if record["contender"] != "reference"]
    if not records:
        return
    names, workloads = distinct(records, "contender"), distinct(records, "workload")
    colours = [_OURS if CONTENDERS[name].engine else _OTHERS for name in names]
    labels = [f"gmm_accel, {name}" if CONTENDERS[name].engine else name for name in names]
    figure = Figure(figsize=(10, 1.4 + 0.22 * len(names)), layout="constrained")
    panels = figure.subplots(1, len(workloads), sharey=True, squeeze=False)[0]
    for axes, workload in zip(panels, workloads, strict=True):
        cells = [select(records, workload=workload, contender=name) for name in names]
        times = [1000 * cell[0].get("iteration", 0) if cell else 0 for cell in cells]
        bars = axes.barh(labels, times, color=colours)
        axes.bar_label(bars, [shown(cell, "iteration") for cell in cells], padding=3, fontsize=9)
        axes.set_title(_shape(workload, results["scale"]), loc="left", fontsize=10)
        axes.set(xticks=[], xlim=(0, 1.45 * max(times) or 1), ylim=(len(names) - 0.4, -0.6))
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    figure.suptitle("Milliseconds for one EM iteration in float32 (shorter is faster)")
    figure.supxlabel(results["hardware"], fontsize=8)
    figure.savefig(path, dpi=140)


def _shape(name: str, scale: float) -> str:
    (workload,) = [each for each in MAIN if each.name == name]
    _, n, d, k, kind, *_ = workload.scaled(min(scale, 1) if name == "photograph" else scale)
    return f"{n:,} × {d}\nK={k} {kind}"
