"""The closed form, from noisy sums.

Noise would drown all but the strongest directions of a plain Gram matrix. So each answer is used
to flatten those, and the next one measures the rest.
"""

from dataclasses import replace
from math import pi, sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.quantiles import NOISY, place_knots
from fedkanecoc.fitting.start import RARE_ROWS, set_class_fits
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.queries.private import (
    CLIP,
    NoisyClassCounts,
    NoisyClassSums,
    NoisyFeatureOffsets,
    NoisyGram,
    NoisyHistograms,
    NoisyMapOffsets,
    NoisyOffsets,
    NoisySums,
    PrivateQuery,
)


class Allowance(NamedTuple):
    times: int  # that a query is asked
    budget_share: float  # of all those times together, before the shares are scaled to sum to 1


_Allowances = dict[type[PrivateQuery], Allowance]
_ALWAYS: _Allowances = {
    NoisyClassCounts: Allowance(1, 0.01),
    NoisyGram: Allowance(4, 0.5),
    NoisyClassSums: Allowance(1, 0.35),
}
_FOR_FILTERS: _Allowances = {
    NoisyMapOffsets: Allowance(4, 0.04),
    NoisyFeatureOffsets: Allowance(3, 0.1),
}
_FOR_COLUMNS: _Allowances = {NoisyHistograms: Allowance(NOISY.histograms, 0.3)}

# The first guesses of a mean and a standard deviation, which depend on no data.
_MAP_GUESS, _FEATURE_GUESS = (0, 0.2), (0.6, 0.3)
_MOST_GROWTH, _MOST_SHRINKAGE = 8, 4  # of a standard deviation, in one answer
_NEARLY_ALL_CLIPPED = 0.9  # a mean clipped distance, of at most 1
_RIDGE = 0.6  # in units of the noise's largest eigenvalue


class BudgetPlan:
    """Asks each query with its share of the budget. The last one spends all that is left."""

    def __init__(self, model: Model, federation: Federation, budget: float) -> None:
        self.model, self.federation, self.budget = model, federation, budget
        allowances = dict(_ALWAYS)
        if isinstance(model.features, FilterBank):
            allowances |= _FOR_FILTERS
        elif isinstance(model.features, Columns):
            allowances |= _FOR_COLUMNS
        self.shares_left = {
            kind: [share / times] * times for kind, (times, share) in allowances.items()
        }

    def times_left(self, kind: type[PrivateQuery]) -> int:
        return len(self.shares_left[kind])

    def ask(self, query: PrivateQuery) -> NoisySums:
        left = sum(map(sum, self.shares_left.values()))
        share = min(1, self.shares_left[type(query)].pop() / left)
        query = replace(query, budget=self.budget, budget_share=share)
        return self.federation.total(query, self.model)


class WhitenedGram(NamedTuple):
    whitening: Tensor
    eigenvalues: Tensor
    eigenvectors: Tensor
    noise: float  # about the largest eigenvalue of the noise alone


def fit_privately(
    model: Model, federation: Federation, budget: float, rng: np.random.Generator, balance: bool
) -> float:
    """Fit the model's features and weights in place. Gives the most that a client has spent."""
    plan = BudgetPlan(model, federation, budget)
    classes = plan.ask(NoisyClassCounts())
    _fit_features(model, plan, rng)
    design = Design(model, smoothest=True)
    gram = _whiten(plan, design.width)
    class_sums = plan.ask(NoisyClassSums(gram.whitening))
    fits = _solve_ridge(gram, class_sums.sums["class_directions"])
    if balance:
        sizes = classes.sums["counts"].clamp(0) + RARE_ROWS + classes.variance.sqrt()
        fits *= (sizes.mean() / sizes).sqrt().unsqueeze(1)
    usual_row_length = design.table.norm(dim=1).mean() * sqrt(model.spec.inputs)
    set_class_fits(model, design, fits / usual_row_length)
    return float(class_sums.spent)


def _fit_features(model: Model, plan: BudgetPlan, rng: np.random.Generator) -> None:
    stage = model.features
    if isinstance(stage, FilterBank):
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


def _whiten(plan: BudgetPlan, width: int) -> WhitenedGram:
    """With each Gram matrix `V diag(e) V'` but the last, `W <- W V diag(e + noise)^(-1/2)`."""
    gram = _measure_gram(plan, torch.eye(width, dtype=torch.float64))
    while plan.times_left(NoisyGram):
        whitening, eigenvalues, eigenvectors, noise = gram
        whitening = whitening @ eigenvectors * (eigenvalues + noise).rsqrt()
        # Scaled so that rows keep about their length.
        whitening *= (eigenvalues.sum() / (eigenvalues / (eigenvalues + noise)).sum()).sqrt()
        gram = _measure_gram(plan, whitening)
    return gram


def _measure_gram(plan: BudgetPlan, whitening: Tensor) -> WhitenedGram:
    answer = plan.ask(NoisyGram(whitening))
    gram = answer.sums["directions"]
    eigenvalues, eigenvectors = torch.linalg.eigh((gram + gram.T) / 2)
    noise = sqrt(2 * len(gram) * float(answer.variance))
    return WhitenedGram(whitening, eigenvalues.clamp(0), eigenvectors, noise)


def _solve_ridge(gram: WhitenedGram, class_sums: Tensor) -> Tensor:
    """`B (G + penalty I)^-1 W'`, with B the class sums and G the whitened Gram matrix."""
    along_axes = class_sums @ gram.eigenvectors / (gram.eigenvalues + _RIDGE * gram.noise)
    return along_axes @ gram.eigenvectors.T @ gram.whitening.T
