"""Fitting a model's start from a few sums, whoever holds the rows."""

from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.quantiles import EXACT, place_knots
from fedkanecoc.fitting.ridge import Fit, solve
from fedkanecoc.fitting.step_sizes import StepSizes
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.queries.moments import ClassCounts, CountClasses, CountColumnValues, MeasureFeatures
from fedkanecoc.queries.normal_equations import SumNormalEquations
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import Tensors

_MOST_CONFIDENCE = 10.0  # the logit that a fitted value of 1 may become
RARE_ROWS = 30  # added to each class's count, so that a few stray rows cannot outweigh the rest


class Start(NamedTuple):
    """What the steps need to know of the fit before them."""

    class_weights: tuple[float, ...] = ()  # of a row of each class; over all rows they average 1
    error: float | None = None  # of the closed form
    step_sizes: StepSizes | None = None  # that suit the closed form

    def to_tensors(self) -> dict[str, Tensor]:
        numbers = {"class_weights": self.class_weights, "step_sizes": self.step_sizes}
        return {k: torch.tensor(v, dtype=torch.float64) for k, v in numbers.items() if v}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Start":
        step_sizes = StepSizes(*tensors["step_sizes"].tolist()) if "step_sizes" in tensors else None
        return cls(tuple(tensors["class_weights"].tolist()), step_sizes=step_sizes)


def fit_start(
    model: Model,
    federation: Federation,
    *,
    closed_form: bool,
    balance_classes: bool,
    seed: int = 0,
    jitter: int = 0,
    keep_features: bool = False,
    size_steps: Callable[[Fit], StepSizes] | None = None,
) -> Start:
    """Fit the model's features, if it has any, and with `closed_form` its weights too, in place.

    With `keep_features`, a closed form also keeps the model's class weights. So each client's sums
    are what they were, whoever else takes part.
    """
    fits_filters = isinstance(model.features, FilterBank) and not keep_features
    kept = model.spec.class_weights if keep_features and closed_form else ()
    weights = torch.ones(len(model.spec.class_names), dtype=torch.float64)
    if balance_classes and len(kept) == len(weights):
        weights = weights.new_tensor(kept)
    elif balance_classes or fits_filters:
        classes = federation.total(CountClasses(with_maps=fits_filters), model)
        if balance_classes:
            weights = _balancing_weights(classes.counts, kept)
        if fits_filters:
            fit_filters(model, federation, classes, generator(seed, "filters"))

    if isinstance(model.features, Columns) and not keep_features:

        def count(edges: Tensor) -> tuple[Tensor, float]:
            return federation.total(CountColumnValues(edges), model).counts, 0

        place_knots(model.features, count, EXACT)
    if not closed_form:
        return Start(tuple(weights.tolist()))

    model.spec = replace(model.spec, class_weights=tuple(weights.tolist()))
    fit = solve(
        federation.total(SumNormalEquations(weights, 0 if model.spec.columns else jitter), model)
    )
    # Under the assumptions of linear discriminant analysis, this makes the logits log-odds.
    confidence = 2 / max(1 - fit.explained, 2 / _MOST_CONFIDENCE)
    set_class_fits(model, Design(model), torch.tensor(fit.coefficients), confidence)
    return Start(tuple(weights.tolist()), fit.error, size_steps(fit) if size_steps else None)


def _balancing_weights(counts: Tensor, kept: tuple[float, ...]) -> Tensor:
    """The first classes may have weights already. Later ones then get theirs on that scale."""
    weights = 1 / (counts + RARE_ROWS)
    if not kept:
        return weights * (counts.sum() / (weights @ counts))
    old = weights.new_tensor(kept)
    return torch.cat([old, weights[len(old) :] * (old / weights[: len(old)]).median()])


def fit_filters(
    model: Model, federation: Federation, classes: ClassCounts, rng: np.random.Generator
) -> None:
    assert isinstance(model.features, FilterBank)
    map_moments = (classes.map_products / classes.map_products[0, 0]).numpy()
    map_means = map_moments[0, 1:]
    model.features.draw(map_means, map_moments[1:, 1:] - np.outer(map_means, map_means), rng)
    moments = federation.total(MeasureFeatures(), model)
    mean = moments.total / moments.count
    model.features.standardise(mean, moments.squares / moments.count - mean.square())


def set_class_fits(
    model: Model, design: Design, fits: Tensor, confidence: float = _MOST_CONFIDENCE
) -> None:
    """Set the weights from `fits`, which is classes x columns. Least squares is linear in its
    targets, so each logit is a mix of the classes' fits. `confidence` is the logit that a fitted
    value of 1 becomes."""
    outputs = torch.tensor(model.head.class_targets().T * confidence) @ fits
    weight, *scale = model.weights().values()
    weight.copy_(design.edge_weights(outputs.to(model.device)).view_as(weight))
    for factors in scale:
        factors.fill_(1)
