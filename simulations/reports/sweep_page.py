"""The `report.html` of a sweep or a comparison."""

from collections import defaultdict
from pathlib import Path

from simulations.reports.recipe import as_shown
from simulations.reports.scores import SCORE_NAMES
from simulations.reports.tables import Tables
from simulations.reports.templates import render


def write_sweep_page(tables: Tables, figures: list[str], out: Path) -> None:
    """`figures` names those that have been written to `out`."""
    summary, plan = tables.summary, tables.summary.plan
    runs = [run for runs in tables.by_labels.values() for run in runs]
    values: dict[str, set[str]] = defaultdict(set)
    for name, value in (pair for run in runs for pair in run.used.items()):
        values[name].add(as_shown(value))
    page = render(
        "sweep",
        title="Centralized, federated and local" if summary.has_gaps else f"Sweep: {plan.name}",
        summary=summary,
        missing=len(plan.runs) - len(runs),
        headline=tables.scores([summary.metric]),
        sites=tables.sites(),
        overall=tables.overall(),
        pivot=tables.pivot(),
        differences=tables.differences(),
        others=tables.scores([key for key in SCORE_NAMES if key != summary.metric]),
        figures={name: (out / f"{name}.png").read_bytes() for name in figures},
        settings={name: min(shown) for name, shown in values.items() if len(shown) == 1},
        cells=[run.cell.name for run in runs],
    )
    (out / "report.html").write_text(page, encoding="utf-8")
