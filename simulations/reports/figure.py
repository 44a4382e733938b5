"""A sweep's summary as one figure: a dot per mean, and whiskers of one sd."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from simulations.reports.charts import COLOURS
from simulations.reports.scores import SCORE_NAMES
from simulations.sweeps.plan import VARIANT
from simulations.sweeps.summary import Summary

STYLE: Any = {
    "text.parse_math": False,
    "pdf.fonttype": 42,  # journals refuse matplotlib's default Type 3 fonts
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.titlesize": 10,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "grid.color": "#e6e6e6",
}
_MARKERS = "osD^vP"
_MAX_PANELS = 64


def write_figure(summary: Summary, out: Path) -> bool:
    """False if the sweep has too many panels for one figure."""
    points, x_name, columns = _lay_out(summary)
    if points["panel"].nunique() > _MAX_PANELS:
        return False
    with rc_context(STYLE):
        save_figure(_draw(summary, points, x_name, columns), out / "figure")
    return True


def save_figure(figure: Figure, stem: Path) -> None:
    figure.savefig(stem.with_suffix(".png"), dpi=150)
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})


def _draw(summary: Summary, points: pd.DataFrame, x_name: str, columns: int) -> Figure:
    panels = list(points.groupby("panel", sort=False))
    ticks, series = list(points["x"].unique()), list(points["series"].unique())
    columns = min(columns, len(panels), 8)
    rows, width = (
        -(-len(panels) // columns),
        min(max(3, len(ticks) * (0.5 + 0.2 * len(series))), 12),
    )
    figure = Figure((max(7, width * columns + 0.8), 2.5 * rows + 1.5), layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, squeeze=False).ravel()
    handles = {}
    for axes, (title, panel) in zip(grid, panels, strict=False):
        for name, line in panel.groupby("series", sort=False):
            index = series.index(name)
            shift = (index - (len(series) - 1) / 2) * min(0.18, 0.7 / len(series))
            handles[name] = axes.errorbar(
                np.array([ticks.index(x) for x in line["x"]]) + shift,
                line["mean"],
                line["sd"].fillna(0),
                fmt=_MARKERS[index % len(_MARKERS)],
                color=COLOURS[index % len(COLOURS)],
                capsize=3,
                markersize=5,
            )
        axes.set_xticks(range(len(ticks)), ticks, rotation=45 if len(ticks) > 8 else 0)
        axes.set(title=title, xlim=(-0.5, len(ticks) - 0.5))
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes in grid[len(panels) - columns : len(panels)]:
        axes.set_xlabel(x_name)
    for axes in grid[: len(panels) : columns]:
        axes.set_ylabel(SCORE_NAMES[summary.metric] if x_name else "Score")
    if len(series) > 1:
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=4, frameon=False)
    figure.supxlabel(summary.caption, fontsize=9, wrap=True)
    return figure


def _lay_out(summary: Summary) -> tuple[pd.DataFrame, str, int]:
    """Points with `panel`, `series` and `x`; the name of x; and the panels in a row.

    The last axis gives the series, the first x, and the others the panels. A comparison has a
    panel per head instead, and whatever else it varies as x.
    """
    scores, axes = summary.scores, list(summary.axes)
    series = [axes.pop()] if len(axes) > 1 or axes in ([VARIANT], ["mode"]) else []
    if not axes:  # nothing else for x, so every metric goes there
        x = [SCORE_NAMES[metric].replace(" ", "\n") for metric in scores["metric"]]
        return scores.assign(panel="", series=_names(summary, scores, series), x=x), "", 1
    scores = scores[scores["metric"] == summary.metric]
    across, panels = axes[:1], axes[1:]
    if summary.has_gaps and len(axes) > 1:
        across, panels = [a for a in axes if a != "head"], [a for a in axes if a == "head"]
    nowhere = "all rows" if summary.has_gaps else "any"  # for runs that x has no effect on
    x = ["\n".join(filter(None, place)) or nowhere for place in scores[across].values]
    points = scores.assign(
        panel=_names(summary, scores, panels), series=_names(summary, scores, series), x=x
    )
    return points, ", ".join(across), scores[panels[-1]].nunique() if len(panels) > 1 else 4


def _names(summary: Summary, scores: pd.DataFrame, axes: list[str]) -> list[str]:
    """Each row's values on these axes, as a title."""
    rows = scores.to_dict("records")
    return [summary.plan.title({axis: row[axis] for axis in axes}) for row in rows]
