"""What each column of a table does to a model's answer, in the column's own units."""

from typing import NamedTuple

import numpy as np

from fedkanecoc.models.model import Model

_POINTS, _MOST_LEVELS = 65, 12


class Effect(NamedTuple):
    """A single layer adds up its columns' effects, so these are its edge functions. Of another
    model they are the effects on the usual row."""

    column: int
    values: np.ndarray  # a span of numbers or dates, or the column's few values
    is_continuous: bool
    effects: np.ndarray  # values x classes, as log-odds against the usual value
    of_missing: np.ndarray | None  # by class
    spread: float  # the standard deviation of its effect over the rows


def column_effects(model: Model, rows: np.ndarray, usual: np.ndarray) -> list[Effect]:
    """The strongest first. `usual` is the row in which one value at a time is changed."""
    found = (_effect(model, rows[:, column], usual, column) for column in range(len(usual)))
    return sorted(filter(None, found), key=lambda effect: -effect.spread)


def _effect(model: Model, cells: np.ndarray, usual: np.ndarray, column: int) -> Effect | None:
    kind, present = model.spec.types[column], cells[~np.isnan(cells)]
    values = np.arange(len(kind.categories)) if kind.kind == "category" else np.unique(present)
    if not len(values):
        return None
    are_many = len(values) > _MOST_LEVELS or (len(values) > 2 and bool((values % 1).any()))
    is_continuous = kind.kind == "date" or (kind.kind == "number" and are_many)
    if is_continuous:  # without the wildest values, which would squeeze the rest into a corner
        low, high = np.percentile(present, [1, 99])
        values = np.linspace(low, high, _POINTS)

    changed = np.tile(usual, (2 + len(values) + len(cells), 1))
    changed[1:, column] = np.r_[np.nan, values, cells]
    effects = _log_odds(model, changed)
    _, of_missing, *of_values = (effects - effects[0])[: 2 + len(values)]
    spread = float(effects[2 + len(values) :].std(axis=0).max())
    return Effect(
        column,
        values,
        is_continuous,
        np.array(of_values),
        of_missing if kind.has_missing else None,
        spread,
    )


def _log_odds(model: Model, rows: np.ndarray) -> np.ndarray:
    """Of each class against the mean of the others, with no bound on a bit's vote."""
    logits, targets = model.read(rows[:, None]).logits, model.head.class_targets()
    scores = logits @ targets.T
    lead = (scores - scores.mean(axis=1, keepdims=True)) * len(targets) / (len(targets) - 1)
    per_agreement = np.ptp(model.head.class_scores(targets[:1])) / np.ptp(targets[0] @ targets.T)
    return lead * per_agreement / model.spec.temperature
