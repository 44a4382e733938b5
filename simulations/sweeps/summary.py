"""A sweep's test scores, read from its run folders and averaged over seeds."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from simulations.reports.cautions import sweep_cautions
from simulations.reports.scores import SCORE_NAMES
from simulations.sweeps.plan import Cell, Plan
from simulations.sweeps.runner import cell_folder


@dataclass(frozen=True)
class Summary:
    axes: list[str]
    metric: str  # the one in the figure
    caption: str
    runs: pd.DataFrame  # a row per finished run
    # A row per place and metric: the axes, `parameters`, `metric`, `mean`, `sd` and `n`.
    # A comparison also has `gap_mean` and `gap_sd`.
    scores: pd.DataFrame

    @property
    def has_gaps(self) -> bool:
        return "gap_mean" in self.scores


def summarize(plan: Plan, out: Path, gaps: bool = False) -> Summary | None:
    """None if no run has finished. A gap is a score minus the centralized one of the same seed."""
    folders = {cell.name: cell_folder(out, cell) for cell in plan.cells}
    results = {name: folder.result() for name, folder in folders.items() if folder.finished}
    cells = [cell for cell in plan.cells if cell.name in results]
    if not cells:
        return None
    centralized = {
        _twin_key(c): results[c.name]["test"] for c in cells if c.settings.mode == "centralized"
    }
    runs, scores = [], []
    for cell in {cell.name: cell for cell in cells}.values():
        result, twin = results[cell.name], centralized.get(_twin_key(cell), {})
        place = cell.labels | {"parameters": result["parameters"]}
        runs.append(
            place | result["test"] | {key: result[key] for key in ("train_seconds", "model_sha256")}
        )
        scores += [
            place | {"metric": m, "score": result["test"][m], "twin": twin.get(m)}
            for m in SCORE_NAMES
        ]

    frame = pd.DataFrame(scores).astype({"score": float, "twin": float})
    frame["gap"] = frame["score"] - frame["twin"]
    columns: dict[str, Any] = {
        "mean": ("score", "mean"),
        "sd": ("score", "std"),
        "n": ("score", "count"),
    }
    if gaps:
        columns |= {"gap_mean": ("gap", "mean"), "gap_sd": ("gap", "std")}
    means = frame.groupby([*plan.axes, "parameters", "metric"], sort=False).agg(**columns)
    caption = " ".join([_caption(plan), *sweep_cautions(list(results.values()))])
    return Summary(plan.axes, plan.metric, caption, pd.DataFrame(runs), means.reset_index())


def _twin_key(cell: Cell) -> tuple[Any, ...]:
    return tuple(value for axis, value in cell.place.items() if axis != "mode")


def _caption(plan: Plan) -> str:
    """Names the data, the length of training and the seeds, so that a cut protocol shows."""
    used = [cell.settings.effective() | {"dataset": cell.settings.data_name} for cell in plan.runs]

    def values(name: str) -> str:
        return ", ".join(map(str, sorted({run[name] for run in used if name in run})))

    lengths = " or ".join(f"{values(unit)} {unit}" for unit in ("rounds", "epochs") if values(unit))
    length = lengths or "the closed form"
    return (
        f"Test split of {values('dataset')} after {length}; mean ± sd over seeds {values('seed')}."
    )
