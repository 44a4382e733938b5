"""Fitting a model's start in a few questions, whoever holds the rows."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.fitting.design import Design
from fedkanecoc.fitting.quantiles import EXACT, place_knots
from fedkanecoc.fitting.ridge import solve
from fedkanecoc.fitting.step_sizes import StepSizes, derive_step_sizes
from fedkanecoc.fitting.sums import Ask, Sums
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.state import State

_MOST_CONFIDENCE = 10.0  # the logit that a fitted value of 1 may become
RARE_ROWS = 30  # added to each class's count, so that a few stray rows cannot outweigh the rest


class Start(NamedTuple):
    class_weights: list[float]  # of a row of each class; over all rows they average 1
    error: float | None = None  # of the closed form
    step_sizes: StepSizes | None = None  # that suit the closed form

    def state(self) -> dict[str, Tensor]:
        """What the steps need, for a checkpoint."""
        numbers = {"class_weights": self.class_weights, "step_sizes": self.step_sizes}
        return {k: torch.tensor(v, dtype=torch.float64) for k, v in numbers.items() if v}

    @classmethod
    def from_state(cls, state: State) -> "Start":
        step_sizes = StepSizes(*state["step_sizes"].tolist()) if "step_sizes" in state else None
        return cls(state["class_weights"].tolist(), step_sizes=step_sizes)


def fit_start(model: Classifier, ask: Ask, settings: Settings) -> Start:
    """Fit the model's features, if it has any, and if asked its weights, in place."""
    rng, balance = generator(settings.seed, "filters"), settings.balance_classes
    census = ask("census", model, {}) if model.spec.feature_count or balance else {}
    weights = torch.ones(len(model.spec.class_names), dtype=torch.float64)
    if balance:
        weights /= census["classes"] + RARE_ROWS
        weights *= census["classes"].sum() / (weights @ census["classes"])
    if isinstance(model.features, FilterBank):
        fit_filters(model, ask, census, rng)
    elif isinstance(model.features, Columns):

        def count(edges: Tensor) -> tuple[Tensor, float]:
            return ask("histogram", model, {"edges": edges})["histogram"], 0

        place_knots(model.features, count, EXACT)
    if not settings.closed_form:
        return Start(weights.tolist())
    fit = solve(ask("products", model, {"class_weights": weights}))
    # Under the assumptions of linear discriminant analysis, this makes the logits log-odds.
    confidence = 2 / max(1 - fit.explained, 2 / _MOST_CONFIDENCE)
    set_class_fits(model, Design(model), torch.tensor(fit.coefficients), confidence)
    return Start(weights.tolist(), fit.error, derive_step_sizes(fit, settings))


def fit_filters(model: Classifier, ask: Ask, census: Sums, rng: np.random.Generator) -> None:
    assert isinstance(model.features, FilterBank)
    moments = (census["maps"] / census["maps"][0, 0]).numpy()
    mean = moments[0, 1:]
    model.features.draw(mean, moments[1:, 1:] - np.outer(mean, mean), rng)
    rows, sums, squares = ask("spread", model, {})["powers"]
    model.features.standardise(sums / rows, squares / rows - (sums / rows).square())


def set_class_fits(
    model: Classifier, design: Design, fits: Tensor, confidence: float = _MOST_CONFIDENCE
) -> None:
    """From classes x columns. Least squares is linear in its targets, so each output is a mix of
    the classes' fits. `confidence` is the logit that a fitted value of 1 becomes."""
    outputs = torch.tensor(model.head.class_targets().T * confidence) @ fits
    weight, *scale = model.weights().values()
    weight.copy_(design.edge_weights(outputs.to(model.device)).view_as(weight))
    for factors in scale:
        factors.fill_(1)
