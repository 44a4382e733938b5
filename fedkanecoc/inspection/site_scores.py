"""Scores on each site's own test rows, their mean and the worst. All of it fits in JSON."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, TypedDict

import numpy as np

from fedkanecoc.inspection.intervals import (
    BLOCKS,
    Precision,
    intervals,
    precision_of_mean,
    precisions,
)
from fedkanecoc.metrics import Scores, as_two_classes, score, score_confusion
from fedkanecoc.tallies import tally

MOST_WITH_INTERVALS = 100  # sites


class Scored(TypedDict):
    """What a model gets on some rows. Averages are over the classes that the rows have."""

    rows: int
    scores: Scores
    precisions: dict[str, Precision]


def score_rows(labels: np.ndarray, probabilities: np.ndarray, groups: np.ndarray | None) -> Scored:
    """Without the rows' `groups` there will be no intervals."""
    scores, known = score(labels, probabilities, only_present=True), {}
    if groups is not None and labels.ndim == 2:
        known = _precisions_of_findings(labels, probabilities, groups)
    elif groups is not None:
        known = precisions(scores, tally(labels, probabilities, groups, min(BLOCKS, len(labels))))
    return Scored(rows=len(labels), scores=scores, precisions=known)


def score_sums(confusion: np.ndarray, tallies: np.ndarray) -> Scored:
    scores = score_confusion(confusion, only_present=True)
    return Scored(rows=int(confusion.sum()), scores=scores, precisions=precisions(scores, tallies))


def summarise(by_site: Mapping[str, Scored], ending: str = "") -> tuple[dict[str, Any], ...]:
    """A result's keys for these sites, and the same keys of its `intervals`."""
    mean, worst, of_mean = _mean_and_worst(list(by_site.values()))
    scores = {
        f"test_by_site{ending}": {name: site["scores"] for name, site in by_site.items()},
        f"test_site_mean{ending}": mean,
        f"test_site_worst{ending}": worst,
    }
    if not of_mean:
        return scores, {}
    each = {name: intervals(site["scores"], site["precisions"]) for name, site in by_site.items()}
    return scores, {
        f"test_by_site{ending}": each,
        f"test_site_mean{ending}": intervals(mean, of_mean),
    }


def _mean_and_worst(parts: list[Scored]) -> tuple[Scores, Scores, dict[str, Precision]]:
    """And the precisions of the mean."""
    mean: Scores = {}
    worst: Scores = {}
    of_mean = {}
    for name in parts[0]["scores"]:
        measured = [(value, part) for part in parts if (value := part["scores"][name]) is not None]
        values = [value for value, _ in measured]
        mean[name], worst[name] = (fmean(values), min(values)) if values else (None, None)
        if values and all(name in part["precisions"] for _, part in measured):
            of_mean[name] = precision_of_mean(values, [p["precisions"][name] for _, p in measured])
    return mean, worst, of_mean


def _precisions_of_findings(
    findings: np.ndarray, probabilities: np.ndarray, groups: np.ndarray
) -> dict[str, Precision]:
    """As if the errors in one finding said nothing of those in another."""
    pairs = zip(as_two_classes(findings, probabilities), findings.T >= 0, strict=True)
    each = [score_rows(*pair, groups[known]) for pair, known in pairs if len(set(pair[0])) == 2]
    return _mean_and_worst(each)[2] if each else {}
