"""95% intervals for scores: how much they depend on which patients happen to be in the test split.

The bootstrap gives a score's standard error. Its percentiles would cover too seldom where there are
few patients or few errors, so the interval is Wilson's, for the number of independent rows that has
that standard error (Korn and Graubard 1998). The AUC is resampled through its rows' placements, as
in DeLong's method.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import stdtrit

from fedkanecoc.metrics import Scores
from fedkanecoc.tallies import CORRECT, NEGATIVES_PLACED, POSITIVES_PLACED, PREDICTED, TRUE

BLOCKS = 500  # more groups than this are resampled in blocks
_RESAMPLES = 500
# An AUC near 1 rests on a few misplaced patients, and looks more precise when it has missed them.
# So it gets the variance of one more, misplaced by this times the root of 1 - AUC.
_UNSEEN_MISPLACEMENT = 1.5
_SCORES = ("accuracy", "balanced_accuracy", "macro_precision", "macro_f1", "auc")

Intervals = dict[str, list[float] | None]


class Precision(NamedTuple):
    """Of one score."""

    rows: float  # that a share with this standard error would be taken of
    freedom: float  # the degrees of freedom of that standard error


def precisions(scores: Scores, tallies: np.ndarray) -> dict[str, Precision]:
    """Of each of the `scores` that has a value. They are those of the rows behind `tallies`."""
    tallies = tallies[tallies[:, TRUE].any(axis=1)]
    blocks, total = len(tallies), tallies.sum(axis=0)
    present = total[TRUE] > 0
    errors = _standard_errors(tallies) if blocks > 1 else np.zeros(len(_SCORES))

    # Where no error was seen, the bootstrap sees no doubt. But a class has only so many patients.
    class_blocks, class_rows = np.count_nonzero(tallies[:, TRUE], axis=0), total[TRUE]
    found = {}
    for name, error in zip(_SCORES, errors, strict=True):
        value = scores.get(name)
        if value is None:
            continue
        is_plain = name == "accuracy"
        rows = blocks if is_plain else _as_one_sample(class_blocks[present])
        if name == "auc":
            error = np.hypot(error, _UNSEEN_MISPLACEMENT * np.sqrt(1 - value) / rows)
        if error > 1e-9 and 0 < value < 1:
            rows = value * (1 - value) / error**2
        if name in ("accuracy", "balanced_accuracy"):
            rows = min(rows, class_rows.sum() if is_plain else _as_one_sample(class_rows[present]))
        freedom = blocks - 1 if is_plain else _as_one_sample(class_blocks[present]) - 1
        found[name] = Precision(float(rows), max(1.0, float(freedom)))
    return found


def intervals(scores: Scores, known: Mapping[str, Sequence[float]]) -> Intervals:
    """`known` has the `Precision` of each score."""
    return {
        name: None if value is None or name not in known else _wilson(value, *known[name])
        for name, value in scores.items()
    }


def precision_of_mean(values: Sequence[float], known: Sequence[Sequence[float]]) -> Precision:
    """Of independent scores, such as those of several sites."""
    rows, freedom = np.array(known).T
    shares = (np.array(values) * rows + 0.5) / (rows + 1)  # so that a perfect score has a variance
    variances = shares * (1 - shares) / rows
    mean_rows = shares.mean() * (1 - shares.mean()) / variances.sum() * len(rows) ** 2
    satterthwaite = variances.sum() ** 2 / np.sum(variances**2 / freedom)
    return Precision(mean_rows, max(satterthwaite, len(rows)))  # which a tiny site would drag to 1


def _standard_errors(tallies: np.ndarray) -> np.ndarray:
    """As `scipy.stats.bootstrap`, which takes longer to import than all of a run's intervals."""
    blocks = len(tallies)
    drawn = np.random.default_rng(0).integers(blocks, size=(_RESAMPLES, blocks))
    places = drawn + blocks * np.arange(_RESAMPLES)[:, None]
    times_drawn = np.bincount(places.ravel(), minlength=drawn.size).reshape(drawn.shape)
    scores = _scores_of(np.tensordot(times_drawn, tallies, 1), tallies.sum(axis=0))
    return scores.std(axis=1, ddof=1) * np.sqrt(blocks / (blocks - 1))


def _as_one_sample(counts: np.ndarray) -> float:
    """The size of the sample whose share is as precise as the mean share of samples of these."""
    return len(counts) ** 2 / np.sum(1 / counts)


def _scores_of(sums: np.ndarray, total: np.ndarray) -> np.ndarray:
    """From resamples x kinds x classes to scores x resamples. A class that a resample lacks keeps
    its value in the `total`. The AUC is right up to a constant."""
    present = total[TRUE] > 0

    def mean_share(parts: np.ndarray, wholes: np.ndarray, usual: np.ndarray) -> np.ndarray:
        return np.where(wholes > 0, parts / wholes.clip(1e-9), usual)[..., present].mean(axis=-1)

    def shares(of: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        kinds = np.moveaxis(of, -2, 0)
        true, correct = kinds[TRUE], kinds[CORRECT]
        return [
            (correct, true),
            (correct, kinds[PREDICTED]),
            (correct, (true + kinds[PREDICTED]) / 2),
            (kinds[POSITIVES_PLACED], true),
            (kinds[NEGATIVES_PLACED], true.sum(axis=-1, keepdims=True) - true),
        ]

    recall, precision, f1, positives, negatives = (
        mean_share(*drawn, usual=parts / wholes.clip(1e-9))
        for drawn, (parts, wholes) in zip(shares(sums), shares(total), strict=True)
    )
    accuracy = sums[..., CORRECT, :].sum(axis=-1) / sums[..., TRUE, :].sum(axis=-1)
    return np.stack([accuracy, recall, precision, f1, positives + negatives])


def _wilson(share: float, rows: float, freedom: float) -> list[float]:
    pull = stdtrit(freedom, 0.975) ** 2 / rows  # Student's quantile
    middle = (share + pull / 2) / (1 + pull)
    reach = np.sqrt(pull * share * (1 - share) + pull**2 / 4) / (1 + pull)
    return [float(np.clip(middle - reach, 0, share)), float(np.clip(middle + reach, share, 1))]
