"""A sweep's test scores, read from its run folders and averaged over seeds."""

from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import pandas as pd

from simulations.reports.cautions import sweep_cautions
from simulations.reports.recipe import RECIPE_COLUMNS, recipe_in_words, used_settings
from simulations.reports.scores import SCORE_NAMES
from simulations.run_folder import RunFolder
from simulations.sweeps.plan import Cell, Plan
from simulations.sweeps.runner import cell_folder

Place = tuple[str, ...]  # a value on each axis but the seed

_COSTS = ("bytes_up", "bytes_down", "train_seconds", "model_sha256")


@dataclass(frozen=True)
class Finished:
    cell: Cell
    folder: RunFolder
    result: dict[str, Any]

    @property
    def used(self) -> dict[str, Any]:
        return used_settings(self.cell.settings, self.result)


@dataclass(frozen=True)
class Summary:
    plan: Plan
    caption: str
    # The runs at each place of the grid. A run on which an axis has no effect is at several.
    by_place: dict[Place, list[Finished]]
    runs: pd.DataFrame  # a row per finished run
    # A row per place and metric: the axes, `parameters`, `metric`, `mean`, `sd` and `n`.
    # A comparison also has `gap_mean` and `gap_sd`.
    scores: pd.DataFrame

    @property
    def axes(self) -> list[str]:
        return self.plan.axes

    @property
    def metric(self) -> str:
        return self.plan.metric

    @property
    def has_gaps(self) -> bool:
        return "gap_mean" in self.scores

    def by_labels(self) -> dict[Place, list[Finished]]:
        """Each run once, with an empty label on an axis that has no effect on it."""
        groups: dict[Place, dict[str, Finished]] = defaultdict(dict)
        for run in (run for runs in self.by_place.values() for run in runs):
            groups[tuple(run.cell.labels[axis] for axis in self.axes)][run.cell.name] = run
        return {labels: list(runs.values()) for labels, runs in groups.items()}


def summarize(plan: Plan, out: Path, gaps: bool = False) -> Summary | None:
    """None if no run has finished. A gap is a score minus the centralized one of the same seed."""
    folders = {cell.name: cell_folder(out, cell) for cell in plan.cells}
    results = {name: folder.result() for name, folder in folders.items() if folder.finished}
    finished = [
        Finished(cell, folders[cell.name], results[cell.name])
        for cell in plan.cells
        if cell.name in results
    ]
    if not finished:
        return None
    by_place = defaultdict(list)
    for run in finished:
        by_place[tuple(run.cell.text(axis) for axis in plan.axes)].append(run)
    distinct = list({run.cell.name: run for run in finished}.values())
    caption = " ".join([_caption(plan), *sweep_cautions(list(results.values()))])
    runs = pd.DataFrame(map(_row, distinct))
    return Summary(plan, caption, by_place, runs, _scores(plan, finished, distinct, gaps))


def recipe_of(runs: list[Finished]) -> str:
    """Of the seeds at one place. A step size that the data decides is their mean."""
    used = [run.used for run in runs]
    rates = [name for name in ("learning-rate", "server-momentum") if name in used[0]]
    means = {n: fmean(each[n] for each in used) for n in rates if not isinstance(used[0][n], str)}
    return recipe_in_words(used[0] | means)


def _row(run: Finished) -> dict[str, Any]:
    labels, result, used = run.cell.labels, run.result, run.used
    recipe = {name: used.get(name, "") for name in RECIPE_COLUMNS if name not in labels}
    costs = {key: result[key] for key in _COSTS}
    return labels | {"parameters": result["parameters"]} | result["test"] | costs | recipe


def _scores(
    plan: Plan, finished: list[Finished], distinct: list[Finished], gaps: bool
) -> pd.DataFrame:
    centralized = {
        run.cell.place_but_mode: run.result["test"]
        for run in finished
        if run.cell.settings.mode == "centralized"
    }
    frame = pd.DataFrame(
        run.cell.labels
        | {"parameters": run.result["parameters"], "metric": metric}
        | {"score": run.result["test"][metric]}
        | {"gap": centralized.get(run.cell.place_but_mode, {}).get(metric)}
        for run in distinct
        for metric in SCORE_NAMES
    ).astype({"score": float, "gap": float})
    frame["gap"] = frame["score"] - frame["gap"]
    columns: dict[str, Any] = {
        "mean": ("score", "mean"),
        "sd": ("score", "std"),
        "n": ("score", "count"),
    }
    if gaps:
        columns |= {"gap_mean": ("gap", "mean"), "gap_sd": ("gap", "std")}
    means = frame.groupby([*plan.axes, "parameters", "metric"], sort=False).agg(**columns)
    return means.reset_index()


def _caption(plan: Plan) -> str:
    """Names the data, the length of training and the seeds, so that a cut protocol shows."""
    used = [cell.settings.effective() | {"dataset": cell.settings.data_name} for cell in plan.runs]

    def values(name: str, separator: str = ", ") -> str:
        return separator.join(map(str, sorted({run[name] for run in used if name in run})))

    units = [unit for unit in ("rounds", "epochs") if values(unit)]
    length = " or ".join(f"{values(unit, ' or ')} {unit}" for unit in units) or "the closed form"
    caption = (
        f"Test split of {values('dataset')} after {length}; mean ± sd over seeds {values('seed')}."
    )
    if "local" in values("mode"):
        caption += " Here each local model is scored on the test rows of all sites."
    return caption
