"""The `report.html` of a sweep or a comparison."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from rich.filesize import decimal

from simulations.reports.charts import COLOURS, chart
from simulations.reports.run_page import shown_settings
from simulations.reports.scores import SCORE_NAMES
from simulations.reports.tables import text_table
from simulations.reports.templates import render
from simulations.run_folder import RunFolder
from simulations.sweeps.plan import VARIANT, Plan
from simulations.sweeps.runner import cell_folder
from simulations.sweeps.summary import Summary

_MOST_CHARTS = 24

Places = dict[tuple[str, ...], list[RunFolder]]


def write_sweep_page(plan: Plan, summary: Summary, out: Path, has_figure: bool) -> None:
    finished = [cell for cell in plan.runs if cell_folder(out, cell).finished]
    places: Places = defaultdict(list)
    for cell in finished:
        places[tuple(cell.labels[axis] for axis in plan.axes)].append(cell_folder(out, cell))
    count, others = len(plan.axes), tuple(key for key in SCORE_NAMES if key != summary.metric)
    header, *rows = (
        row[:count] + row[count + 2 :][: len(others)] for row in text_table(summary, others)
    )
    details = [[*header, "Up", "Down"]]
    details += [row + _traffic(places[tuple(row[:count])]) for row in rows]
    settings = [shown_settings(cell.settings) for cell in plan.runs]
    values: dict[str, set[Any]] = defaultdict(set)
    for name, value in (pair for own in settings for pair in own.items()):
        values[name].add(value)
    page = render(
        "sweep",
        title="Centralized, federated and local" if summary.has_gaps else f"Sweep: {plan.name}",
        summary=summary,
        metric=SCORE_NAMES[summary.metric],
        missing=len(plan.runs) - len(finished),
        headline=text_table(summary, (summary.metric,)),
        details=details,
        figure=has_figure and (out / "figure.png").read_bytes(),
        curves=_curves(plan, places),
        settings={name: min(own) for name, own in values.items() if len(own) == 1},
        cells=[cell.name for cell in finished],
    )
    (out / "report.html").write_text(page, encoding="utf-8")


def _traffic(folders: list[RunFolder]) -> list[str]:
    results = (folder.result() for folder in folders)
    sent = np.mean([(result["bytes_up"], result["bytes_down"]) for result in results], axis=0)
    return [decimal(round(count)) if count else "" for count in sent]


def _curves(plan: Plan, places: Places) -> dict[str, Any]:
    """As many lines to a chart as there are colours. Clients alone have no common curve."""
    lines = {}
    for place, folders in list(places.items())[: _MOST_CHARTS * len(COLOURS)]:
        histories = [folder.history() for folder in folders]
        mean = np.mean([history[plan.metric] for history in histories], axis=0)
        if "client" not in histories[0] and np.isfinite(mean).all():
            name = ", ".join(
                text if axis in (VARIANT, "mode") else f"{axis} {text}"
                for axis, text in zip(plan.axes, place, strict=True)
                if text
            )
            lines[name] = range(1, len(mean) + 1), mean
    names, size = list(lines), len(COLOURS)
    return {
        f"Curves {start + 1} to {min(start + size, len(names))}" * (len(names) > size): chart(
            {name: lines[name] for name in names[start : start + size]}, "round or epoch"
        )
        for start in range(0, len(names), size)
    }
