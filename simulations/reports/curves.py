"""A sweep's validation score as training goes on: against rounds, and against bytes sent."""

from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import numpy as np
from matplotlib import rc_context
from matplotlib.figure import Figure

from simulations.reports.charts import COLOURS
from simulations.reports.figure import STYLE, save_figure
from simulations.reports.scores import SCORE_NAMES
from simulations.reports.tables import across_axis
from simulations.sweeps.summary import Finished, Summary

_LINE_STYLES = ("-", "--", ":", "-.")
_MOST_PANELS, _PANELS_IN_A_ROW = 16, 4


class Curve(NamedTuple):
    steps: np.ndarray
    megabytes: np.ndarray | None  # up and down so far
    mean: np.ndarray  # over the seeds
    sd: np.ndarray


Panels = dict[str, dict[str, Curve]]  # by the panel's title, and then by the line's name


def write_curves(summary: Summary, out: Path) -> list[str]:
    """Gives the names of the figures that it could draw."""
    panels = _panels(summary)
    federated = {
        title: {name: curve for name, curve in curves.items() if curve.megabytes is not None}
        for title, curves in panels.items()
    }
    written = []
    for name, chosen in {"convergence": panels, "bytes": federated}.items():
        chosen = {title: curves for title, curves in chosen.items() if curves}
        lines = list(dict.fromkeys(line for curves in chosen.values() for line in curves))
        if 0 < len(chosen) <= _MOST_PANELS and len(lines) <= len(COLOURS) * len(_LINE_STYLES):
            with rc_context(STYLE):
                save_figure(_draw(summary, chosen, lines, by_bytes=name == "bytes"), out / name)
            written.append(name)
    return written


def _panels(summary: Summary) -> Panels:
    across, panels = across_axis(summary), defaultdict(dict)  # type: ignore[var-annotated]
    for place, runs in summary.by_place.items():
        labels = dict(zip(summary.axes, place, strict=True))
        title = summary.plan.title({across: labels.pop(across)}) if across else ""
        if curve := _curve(runs, summary.metric):
            panels[title][summary.plan.title(labels)] = curve
    return panels


def _curve(runs: list[Finished], metric: str) -> Curve | None:
    """Clients that train alone have no common curve."""
    histories = [run.folder.history() for run in runs]
    steps = next(iter(histories[0].values()))
    length = min(len(history[metric]) for history in histories)
    scores = np.array([history[metric][:length] for history in histories])
    if "client" in histories[0] or not np.isfinite(scores).all():
        return None
    megabytes = None
    if "bytes_up" in histories[0]:
        sent = [np.add(history["bytes_up"], history["bytes_down"]) for history in histories]
        megabytes = np.mean(sent, axis=0).cumsum() / 1e6
    sd = scores.std(axis=0, ddof=1) if len(runs) > 1 else np.zeros(length)
    return Curve(np.array(steps[:length]), megabytes, scores.mean(axis=0), sd)


def _draw(summary: Summary, panels: Panels, lines: list[str], by_bytes: bool) -> Figure:
    columns = min(len(panels), _PANELS_IN_A_ROW)
    rows, legend_rows = -(-len(panels) // columns), -(-len(lines) // 3)
    size = max(7, 3.2 * columns + 0.8), 2.8 * rows + 0.8 + 0.25 * legend_rows
    figure = Figure(size, layout="constrained")
    grid = figure.subplots(rows, columns, sharey=True, sharex=by_bytes, squeeze=False).ravel()
    handles = {}
    for axes, (title, curves) in zip(grid, panels.items(), strict=False):
        for name, (steps, megabytes, mean, sd) in curves.items():
            style, colour = divmod(lines.index(name), len(COLOURS))
            x, marker = megabytes if by_bytes else steps, "o" if len(steps) == 1 else ""
            [handles[name]] = axes.plot(x, mean, _LINE_STYLES[style] + marker, c=COLOURS[colour])
            axes.fill_between(x, mean - sd, mean + sd, color=COLOURS[colour], alpha=0.2, lw=0)
        axes.set(title=title, xscale="log" if by_bytes else "linear")
        axes.set_xlabel("Megabytes sent, up and down" if by_bytes else "Round or epoch")
        if by_bytes:  # since the style prints formulas as they are
            axes.xaxis.set_major_formatter("{x:,g}")
            axes.xaxis.set_minor_formatter("")
    for axes in grid[len(panels) :]:
        axes.remove()
    for axes in grid[: len(panels) : columns]:
        axes.set_ylabel(SCORE_NAMES[summary.metric])
    if len(lines) > 1:
        figure.legend(handles.values(), handles, loc="outside upper center", ncols=3, frameon=False)
    figure.supxlabel("Validation split; the mean over seeds, with a band of one sd.", fontsize=9)
    return figure
