"""The closed form, from noisy sums.

Noise would drown all but the strongest directions of a plain Gram matrix. So each answer is used
to flatten those, and the next one measures the rest.
"""

from collections.abc import Callable
from math import pi, sqrt

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.fitting.design import Design
from fedkanecoc.fitting.quantiles import NOISY, place_knots
from fedkanecoc.fitting.start import RARE_ROWS, set_class_fits
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.privacy.sums import CLIP, VARIANCE

# As `Ask`, with the share of its remaining budget that each client is to spend.
AskPrivately = Callable[[str, Classifier, Sums, float], Sums]

# How often each question is asked, and its part of the budget.
_IMAGES = {"map_offsets": (4, 0.04), "feature_offsets": (3, 0.1)}
_TABLES = {"column_counts": (NOISY.histograms, 0.3)}
_ALWAYS = {"counts": (1, 0.01), "directions": (4, 0.5), "class_directions": (1, 0.35)}

_RIDGE = 0.6  # in units of the noise's largest eigenvalue
_MOST_GROWTH, _MOST_SHRINKAGE = 8, 4  # of a spread, in one answer


def fit_privately(
    model: Classifier, ask: AskPrivately, rng: np.random.Generator, *, balance: bool
) -> None:
    stage, spec = model.features, model.spec
    plan = _ALWAYS | (_TABLES if spec.columns else _IMAGES if stage else {})
    left = {question: [part / times] * times for question, (times, part) in plan.items()}

    def next_answer(question: str, **given: Tensor) -> Sums:
        total = sum(map(sum, left.values()))
        return ask(question, model, given, min(1, left[question].pop() / total))

    def locate(question: str, count: int, centre: float, spread: float) -> tuple[Tensor, Tensor]:
        guess = torch.tensor([centre, spread], dtype=torch.float64)[:, None].expand(2, count)
        centres, spreads = guess.clone()
        while left[question]:
            answer = next_answer(question, centre=centres, spread=spreads)
            centres, spreads = _closer(centres, spreads, answer, settle=not left[question])
        return centres, spreads**2

    def count(edges: Tensor) -> tuple[Tensor, float]:
        answer = next_answer("column_counts", edges=edges)
        return answer["column_counts"], float(answer[VARIANCE].sqrt())

    counts = next_answer("counts")
    if isinstance(stage, FilterBank):
        mean, variance = locate("map_offsets", stage.mix.shape[1], 0, 0.2)
        stage.draw(mean.numpy(), variance.diag().numpy(), rng)
        stage.standardise(*locate("feature_offsets", stage.count, 0.6, 0.3))
    elif isinstance(stage, Columns):
        place_knots(stage, count, NOISY)

    design = Design(model, smoothest=True)
    whitening = torch.eye(design.width, dtype=torch.float64)
    while True:
        answer = next_answer("directions", whitening=whitening)
        strengths, axes = torch.linalg.eigh((answer["directions"] + answer["directions"].T) / 2)
        strengths, noise = strengths.clamp(0), sqrt(2 * design.width * float(answer[VARIANCE]))
        if not left["directions"]:
            break
        # Scaled so that rows keep about their length.
        whitening = whitening @ axes * (strengths + noise).rsqrt()
        whitening *= (strengths.sum() / (strengths / (strengths + noise)).sum()).sqrt()
    by_class = next_answer("class_directions", whitening=whitening)["class_directions"]
    fits = by_class @ axes / (strengths + _RIDGE * noise) @ axes.T @ whitening.T
    if balance:
        sizes = counts["counts"].clamp(0) + RARE_ROWS + counts[VARIANCE].sqrt()
        fits *= (sizes.mean() / sizes).sqrt().unsqueeze(1)
    set_class_fits(model, design, fits / (design.table.norm(dim=1).mean() * sqrt(spec.inputs)))


def _closer(centre: Tensor, spread: Tensor, answer: Sums, settle: bool) -> tuple[Tensor, Tensor]:
    """A better guess of each quantity's mean and standard deviation."""
    deviation = answer[VARIANCE].sqrt()
    rows = answer["rows"].clamp(4 * deviation)
    offset, distance = (answer["offsets"] / rows).clamp(-1, 1)
    doubt = deviation / rows
    around_the_mean = (distance.square() - offset.square() * settle).clamp(0) + doubt.square()
    factor = (CLIP * sqrt(pi / 2) * around_the_mean.sqrt()).clamp(1 / _MOST_SHRINKAGE)
    if not settle:  # where nearly all rows were clipped, the guess may be far too small
        factor = factor.where(distance < 0.9 - doubt.clamp(max=0.1), _MOST_GROWTH)
    return centre + CLIP * spread * offset, spread * factor
