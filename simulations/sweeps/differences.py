"""Paired differences between the places of a sweep, with intervals.

Runs of one seed share their shards and their sampling, so comparing them seed by seed removes much
of the noise.
"""

import numpy as np
import pandas as pd
from scipy.stats import t as student

from simulations.sweeps.summary import Finished, Summary

_COLUMNS = ["axis", "baseline", "metric", "difference", "low", "high", "n"]


def paired_differences(summary: Summary) -> pd.DataFrame:
    """A row for each place and axis: the place's score minus that with the axis's first value."""
    first_values = [summary.plan.cells[0].text(axis) for axis in summary.axes]
    rows = {}
    for number, (axis, first) in enumerate(zip(summary.axes, first_values, strict=True)):
        if axis == summary.plan.averaged_axis:
            continue
        for place, runs in summary.by_place.items():
            baseline = summary.by_place.get((*place[:number], first, *place[number + 1 :]), [])
            differences = _differences(runs, baseline, summary.metric)
            if differences:
                labels = [runs[0].cell.labels[name] for name in summary.axes]
                rows[axis, runs[0].cell.name, baseline[0].cell.name] = [
                    *labels,
                    *(axis, first, summary.metric),
                    *mean_and_interval(differences),
                    len(differences),
                ]
    return pd.DataFrame(rows.values(), columns=[*summary.axes, *_COLUMNS])


def _differences(runs: list[Finished], baseline: list[Finished], metric: str) -> list[float]:
    """For each seed that both have, if they are different runs."""
    by_seed = {run.cell.settings.seed: run for run in baseline}
    pairs = [(run, by_seed.get(run.cell.settings.seed, run)) for run in runs]
    scores = [
        (ours.result["test"][metric], theirs.result["test"][metric])
        for ours, theirs in pairs
        if ours.cell.name != theirs.cell.name
    ]
    return [ours - theirs for ours, theirs in scores if None not in (ours, theirs)]


def mean_and_interval(values: list[float]) -> tuple[float, float, float]:
    """Student's 95% interval, which a single seed does not have."""
    count, mean = len(values), float(np.mean(values))
    if count == 1:
        return mean, np.nan, np.nan
    half_width = student.ppf(0.975, count - 1) * np.std(values, ddof=1) / np.sqrt(count)
    return mean, mean - half_width, mean + half_width
