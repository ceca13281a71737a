"""The comparison as a picture: a panel for each workload, with its target as a line."""

from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from benchmarks.speed import startup, targets
from benchmarks.speed.runtimes import FLOOR
from benchmarks.speed.suite import ByRuntime, Suite
from benchmarks.tables import figure

_OURS, _PEER, _FLOOR, _TARGET = "#2563eb", "#94a3b8", "#d5dbe3", "#c2410c"


def draw(figures: Suite, file: Path) -> None:
    chain, fan = figures.chain_milliseconds, figures.fan_milliseconds
    seconds = figures.startup_seconds
    panels = [
        ("chain: ms a step", chain, targets.CHAIN_SHARE * targets.best_peer(chain)),
        ("fan: ms a step", fan, targets.FAN_SHARE * targets.best_peer(fan)),
        (
            "dag: % over the critical path",
            {name: _percent_over(ratio) for name, ratio in figures.dag_over_critical_path.items()},
            _percent_over(targets.DAG_RATIO),
        ),
        ("storage: MB for 1,000 results", figures.stored_megabytes, targets.STORED_MEGABYTES),
        ("start-up: seconds", seconds, targets.STARTUP_SHARE * seconds[startup.PEER]),
    ]
    sheet = Figure(figsize=(8, 8), dpi=110, layout="constrained")
    heights = [len(bars) for _, bars, _ in panels]
    for axes, panel in zip(sheet.subplots(len(panels), height_ratios=heights), panels, strict=True):
        _draw_panel(axes, *panel)
    sheet.supxlabel("Shorter is better. The dashed line is Foreplan's target.", fontsize=10)
    sheet.savefig(file)


def _draw_panel(axes: Axes, title: str, bars: ByRuntime, target: float) -> None:
    names = sorted(bars, key=str.casefold, reverse=True)
    drawn = axes.barh(names, [bars[name] for name in names], color=[_colour(n) for n in names])
    backing = {"facecolor": "white", "edgecolor": "none", "pad": 1}
    axes.bar_label(drawn, fmt=figure, padding=4, fontsize=9, bbox=backing)
    axes.axvline(target, color=_TARGET, linestyle="--", linewidth=1)
    axes.set_title(title, loc="left", fontsize=11, fontweight="bold")
    axes.set_xticks([])
    axes.margins(x=0.1)
    axes.tick_params(length=0, labelsize=9)
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def _colour(name: str) -> str:
    if name == FLOOR:
        return _FLOOR
    return _OURS if "foreplan" in name.casefold() else _PEER


def _percent_over(ratio: float) -> float:
    return (ratio - 1) * 100
