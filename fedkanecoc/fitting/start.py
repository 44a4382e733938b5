"""Fitting a model's start in at most three questions, whoever holds the rows."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.filters import FilterBank
from fedkanecoc.fitting.design import Design
from fedkanecoc.fitting.ridge import solve
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings

# Takes the name of a question in `sums`, and gives the total of its answers in float64.
Ask = Callable[[str, Classifier, Sums], Sums]

_CONFIDENCE = 10.0  # the logit that a fitted value of 1 becomes
RARE_ROWS = 30  # added to each class's count, so that a few stray rows cannot outweigh the rest


class Start(NamedTuple):
    class_weights: list[float]  # of a row of each class; over all rows they average 1
    error: float | None  # of the closed form


def fit_start(model: Classifier, ask: Ask, settings: Settings) -> Start:
    """Fit the model's features, if it has any, and if asked its weights, in place."""
    rng, balance = generator(settings.seed, "filters"), settings.balance_classes
    census = ask("census", model, {}) if model.spec.feature_count or balance else {}
    weights = torch.ones(len(model.spec.class_names), dtype=torch.float64)
    if balance:
        weights /= census["classes"] + RARE_ROWS
        weights *= census["classes"].sum() / (weights @ census["classes"])
    if isinstance(model.features, FilterBank):
        moments = (census["maps"] / census["maps"][0, 0]).numpy()
        mean = moments[0, 1:]
        model.features.draw(mean, moments[1:, 1:] - np.outer(mean, mean), rng)
    if model.features:
        rows, sums, squares = ask("spread", model, {})["powers"]
        model.features.standardise(sums / rows, squares / rows - (sums / rows).square())
    return Start(
        weights.tolist(), _closed_form(model, ask, weights) if settings.closed_form else None
    )


def _closed_form(model: Classifier, ask: Ask, class_weights: Tensor) -> float:
    fit = solve(ask("products", model, {"class_weights": class_weights}))
    set_class_fits(model, Design(model), torch.tensor(fit.coefficients))
    return fit.error


def set_class_fits(model: Classifier, design: Design, fits: Tensor) -> None:
    """From classes x columns. Least squares is linear in its targets, so each output is a mix of
    the classes' fits."""
    outputs = torch.tensor(model.head.class_targets().T * _CONFIDENCE) @ fits
    weight, *scale = model.weights().values()
    weight.copy_(design.edge_weights(outputs.to(model.device)).view_as(weight))
    for factors in scale:
        factors.fill_(1)
