"""Cross-validation, by folds or by sites: a sweep whose cells are parts of one estimate."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from fedkanecoc.data.study import count_clients, load_study
from fedkanecoc.errors import RunError
from fedkanecoc.factory import stored_schema
from simulations.reports.scores import SCORE_NAMES
from simulations.sweeps.differences import mean_and_interval
from simulations.sweeps.plan import Plan, make_plan
from simulations.sweeps.summary import Summary

_FOLDS = 5


def make_cross_validation(
    document: Mapping[str, Any], flags: Mapping[str, Any], seeds: int | None
) -> Plan:
    document = {"folds": _FOLDS, **document}
    folds = make_plan("", document, flags).cells[0].settings.folds
    if not folds:
        raise RunError("folds: should be at least 2.")
    return _over("fold", range(folds), "cross-validate", document, flags, seeds)


def make_site_validation(
    document: Mapping[str, Any], flags: Mapping[str, Any], seeds: int | None
) -> Plan:
    settings = make_plan("", document, flags).cells[0].settings
    like = stored_schema(settings)
    sites = [site.name for site in load_study(count_clients(settings, like), like).clients]
    if len(sites) < 2:
        raise RunError("leave-one-site-out needs data with at least 2 sites.")
    return _over("hold-out-site", sites, "leave-one-site-out", document, flags, seeds)


def overall_scores(summary: Summary) -> pd.DataFrame:
    """A row for each score, and each place on the other axes: the `mean` over the folds or sites,
    its interval from `low` to `high`, the `worst`, and their number `n`. Seeds are averaged first,
    and a part that lacks a class is scored on those that it has."""
    position = summary.axes.index(summary.plan.averaged_axis)
    parts = defaultdict(list)
    for place, runs in summary.by_place.items():
        results = (run.result.get("test_of_present_classes", run.result["test"]) for run in runs)
        of_seeds = pd.DataFrame(results, dtype=float)
        parts[place[:position] + place[position + 1 :]].append(of_seeds.mean())

    rows = []
    for place, means in parts.items():
        for metric in SCORE_NAMES:
            values = pd.DataFrame(means)[metric].dropna().tolist()
            if values:
                mean, low, high = mean_and_interval(values)
                rows.append(
                    [*place, metric, mean, max(low, 0), min(high, 1), min(values), len(values)]
                )
    others = [axis for axis in summary.axes if axis != summary.plan.averaged_axis]
    return pd.DataFrame(rows, columns=[*others, "metric", "mean", "low", "high", "worst", "n"])


def _over(
    axis: str,
    values: Sequence[Any],
    command: str,
    document: Mapping[str, Any],
    flags: Mapping[str, Any],
    seeds: int | None,
) -> Plan:
    if axis in flags or axis in document:
        raise RunError(f"{axis}: {command} takes each in turn.")
    vary = {axis: list(values)} | document.get("vary", {})
    return replace(make_plan(command, {**document, "vary": vary}, flags, seeds), averaged_axis=axis)
