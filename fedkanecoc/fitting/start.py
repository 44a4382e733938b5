"""Fitting a model's start from a few sums, whoever holds the rows."""

from collections.abc import Callable
from dataclasses import replace
from math import inf
from typing import NamedTuple

import torch
from torch import Tensor

from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.features import fit_features
from fedkanecoc.fitting.findings import on_known_rows
from fedkanecoc.fitting.hinge import refined
from fedkanecoc.fitting.ridge import Fit, Penalties, Solver, solve
from fedkanecoc.fitting.step_sizes import StepSizes
from fedkanecoc.fitting.symmetry import can_choose_symmetry, make_symmetric, prefers_symmetry
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.queries.hinge import HingeSums, SumHingeLoss
from fedkanecoc.queries.moments import ClassCounts, CountClasses
from fedkanecoc.queries.normal_equations import SumNormalEquations
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import Tensors

_MOST_CONFIDENCE = 10.0  # the logit that a fitted value of 1 may become
# A hinge leaves fits far beyond their targets. Small logits keep bounded votes from cutting those
# off, which would cost accuracy, and the temperature makes up for it.
_HINGE_CONFIDENCE = 2.0
RARE_ROWS = 30  # added to each class's count, so that a few stray rows cannot outweigh the rest


class Start(NamedTuple):
    """What the steps need to know of the fit before them."""

    class_weights: tuple[float, ...] = ()  # of a row of each class; over all rows they average 1
    error: float | None = None  # of the closed form
    step_sizes: StepSizes | None = None  # that suit the closed form
    prevalence: tuple[float, ...] = ()  # of each finding, in place of class weights
    penalties: tuple[float, ...] = ()  # of the closed form
    is_symmetric: bool = False

    def to_tensors(self) -> dict[str, Tensor]:
        numbers = self._asdict() | {"error": (), "is_symmetric": (1,) * self.is_symmetric}
        return {k: torch.tensor(v, dtype=torch.float64) for k, v in numbers.items() if v}

    @classmethod
    def from_tensors(cls, tensors: Tensors) -> "Start":
        def numbers(name: str) -> tuple[float, ...]:
            return tuple(tensors[name].tolist()) if name in tensors else ()

        return cls(
            numbers("class_weights"),
            step_sizes=StepSizes(*numbers("step_sizes")) if "step_sizes" in tensors else None,
            prevalence=numbers("prevalence"),
            penalties=numbers("penalties"),
            is_symmetric="is_symmetric" in tensors,
        )

    def restore(self, model: Model) -> None:
        """Give an unfitted model the shape and the notes that the fit gave it."""
        if self.is_symmetric and not model.spec.symmetric:
            make_symmetric(model)
        if self.penalties:
            kept = self.prevalence or self.class_weights
            model.spec = replace(model.spec, class_weights=kept, penalties=self.penalties)


def fit_start(
    model: Model,
    federation: Federation,
    *,
    closed_form: bool,
    balance_classes: bool,
    seed: int = 0,
    jitter: int = 0,
    balance_sites: bool = False,
    hinge_steps: int = 0,
    try_symmetry: bool = False,
    keep_features: bool = False,
    size_steps: Callable[[Fit], StepSizes] | None = None,
    workers: int = 1,
) -> Start:
    """Fit the model's features, if it has any, and with `closed_form` its weights too, in place.

    With `keep_features`, a closed form also keeps the model's class weights and penalties. So each
    client's sums are what they were, whoever else takes part.
    """
    spec, is_multi_label = model.spec, model.spec.is_multi_label
    kept = spec.class_weights if keep_features and closed_form else ()
    tries_symmetry = try_symmetry and can_choose_symmetry(spec) and not keep_features

    # The weight of a row of each class, or the prevalence of each finding.
    by_class, classes = torch.ones(len(spec.class_names), dtype=torch.float64), None
    with_maps = not (keep_features or tries_symmetry)
    if is_multi_label or (balance_classes and len(kept) < len(by_class)):
        classes = federation.total(CountClasses(with_maps), model)
        by_class = (
            _prevalence(classes) if is_multi_label else _balancing_weights(classes.counts, kept)
        )
    if len(kept) == len(by_class) and (is_multi_label or balance_classes):
        by_class = by_class.new_tensor(kept)

    if tries_symmetry and prefers_symmetry(model, federation, by_class):
        make_symmetric(model)
    if not keep_features:
        fit_features(model, federation, generator(seed, "filters"), classes if with_maps else None)

    numbers = tuple(by_class.tolist())
    start = Start(prevalence=numbers) if is_multi_label else Start(numbers)
    start = start._replace(is_symmetric=model.spec.symmetric)
    if not closed_form:
        return start

    design, copies = Design(model), jitter if len(spec.shape) == 3 else 0
    query = SumNormalEquations(by_class, copies, balance_sites)
    solver = Solver(federation.total(query, model), design.is_bend, workers)
    fit = solve(
        solver, Penalties(*spec.penalties) if kept and spec.penalties else None, is_multi_label
    )
    if classes and is_multi_label:
        has_gaps = (classes.known < round(solver.weight)).any()
        # Under rules on totals, a finding that is not known counts as its mean.
        is_exact = has_gaps and federation.most_unknowns == inf
        scores = on_known_rows(fit, solver, model, federation) if is_exact else fit.coefficients
        # From standard scores to log-odds, to first order.
        scales = (by_class * (1 - by_class)).rsqrt().clamp(max=_MOST_CONFIDENCE).unsqueeze(1)
        set_class_fits(model, design, torch.tensor(scores) * scales, confidence=1)
    elif hinge_steps:

        def ask(coefficients: Tensor) -> HingeSums:
            losses = SumHingeLoss(by_class, copies, balance_sites, coefficients=coefficients)
            return federation.total(losses, model)

        set_class_fits(model, design, refined(fit, solver, ask, hinge_steps), _HINGE_CONFIDENCE)
    else:
        # Under the assumptions of linear discriminant analysis, this makes the logits log-odds.
        confidence = 2 / max(1 - fit.explained, 2 / _MOST_CONFIDENCE)
        set_class_fits(model, design, torch.tensor(fit.coefficients), confidence)

    step_sizes = size_steps(fit) if size_steps else None
    start = start._replace(error=fit.error, step_sizes=step_sizes, penalties=tuple(fit.penalties))
    start.restore(model)
    return start


def _prevalence(classes: ClassCounts) -> Tensor:
    """With half a row of each outcome, so that none is 0 or 1."""
    return (classes.counts + 0.5) / (classes.known + 1)


def _balancing_weights(counts: Tensor, kept: tuple[float, ...]) -> Tensor:
    """The first classes may have weights already. Later ones then get theirs on that scale."""
    weights = 1 / (counts + RARE_ROWS)
    if not kept:
        return weights * (counts.sum() / (weights @ counts))
    old = weights.new_tensor(kept)
    return torch.cat([old, weights[len(old) :] * (old / weights[: len(old)]).median()])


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
