"""Fitting a model's frozen features in a private run: on public rows, or from noisy sums."""

from math import pi, sqrt

import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting.budget_plan import BudgetPlan, Shares
from fedkanecoc.fitting.features import fit_features
from fedkanecoc.fitting.quantiles import NOISY, place_knots
from fedkanecoc.models.model import Model
from fedkanecoc.queries.private import (
    CLIP,
    NoisyFeatureOffsets,
    NoisyHistograms,
    NoisyMapOffsets,
    NoisyOffsets,
    NoisySums,
)
from fedkanecoc.seeds import generator

# The first guesses of a mean and a standard deviation, which depend on no data.
_MAP_GUESS, _FEATURE_GUESS = (0, 0.2), (0.6, 0.3)
_MOST_GROWTH, _MOST_SHRINKAGE = 8, 4  # of a standard deviation, in one answer
_NEARLY_ALL_CLIPPED = 0.9  # a mean clipped distance, of at most 1


def feature_shares(model: Model, has_public_rows: bool) -> Shares:
    if has_public_rows or not model.features:
        return {}
    if isinstance(model.features, Columns):
        return {NoisyHistograms: [0.3 / NOISY.histograms] * NOISY.histograms}
    return {NoisyMapOffsets: [0.01] * 4, NoisyFeatureOffsets: [0.1 / 3] * 3}


def fit_features_privately(
    model: Model, plan: BudgetPlan, public: PooledRows | None, seed: int
) -> None:
    stage, rng = model.features, generator(seed, "filters")
    if public:
        fit_features(model, public, rng)
    elif isinstance(stage, FilterBank):
        mean, variance = _locate(plan, NoisyMapOffsets, stage.mix.shape[1], _MAP_GUESS)
        stage.draw(mean.numpy(), variance.diag().numpy(), rng)
        stage.standardise(*_locate(plan, NoisyFeatureOffsets, stage.count, _FEATURE_GUESS))
    elif isinstance(stage, Columns):

        def count(edges: Tensor) -> tuple[Tensor, float]:
            answer = plan.ask(NoisyHistograms(edges))
            return answer.sums["column_counts"], float(answer.variance.sqrt())

        place_knots(stage, count, NOISY)


def _locate(
    plan: BudgetPlan, kind: type[NoisyOffsets], count: int, guess: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """The mean and variance of `count` quantities, by refining a guess with each answer."""
    centre, spread = (torch.full((count,), value, dtype=torch.float64) for value in guess)
    while plan.times_left(kind):
        answer = plan.ask(kind(centre, spread))
        centre, spread = _refine(centre, spread, answer, is_last=not plan.times_left(kind))
    return centre, spread**2


def _refine(
    centre: Tensor, spread: Tensor, answer: NoisySums, is_last: bool
) -> tuple[Tensor, Tensor]:
    """A normal variable's standard deviation is `sqrt(pi / 2)` times its mean absolute offset."""
    deviation = answer.variance.sqrt()
    rows = answer.sums["rows"].clamp(4 * deviation)
    offset, distance = (answer.sums["offsets"] / rows).clamp(-1, 1)
    standard_error = deviation / rows
    # Until the last answer, the spread also covers how far the centre was off.
    squared = (distance.square() - offset.square()).clamp(0) if is_last else distance.square()
    factor = CLIP * sqrt(pi / 2) * (squared + standard_error.square()).sqrt()
    factor = factor.clamp(1 / _MOST_SHRINKAGE)
    if not is_last:  # where nearly all rows were clipped, the guess may be far too small
        is_measured = distance < _NEARLY_ALL_CLIPPED - standard_error.clamp(max=0.1)
        factor = factor.where(is_measured, _MOST_GROWTH)
    return centre + CLIP * spread * offset, spread * factor
