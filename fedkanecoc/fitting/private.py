"""The closed form, from noisy sums.

Noise would drown all but the strongest directions of a plain Gram matrix, so rows are whitened
first. The server's own rows, which count as public, tell how at no cost. Without them, each answer
is used to flatten the strongest directions, and the next one measures the rest.
"""

from math import ceil, exp, sqrt
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.fitting.budget_plan import BudgetPlan, Shares
from fedkanecoc.fitting.private_features import fit_features_privately
from fedkanecoc.fitting.start import RARE_ROWS, set_class_fits
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.queries.private import NoisyClassCounts, NoisyClassSums, NoisyGram, NoisySums

_RIDGE = 0.6  # in units of the noise's largest eigenvalue
# The more rows and budget there are, the more directions stand out from the noise. These were
# chosen on the validation splits of four image sets, and their optimum is flat.
_FLAT_DIRECTIONS, _KEPT_PER_FLAT, _MOST_DIRECTIONS = 1.5, 4, 512
_MOST_FLAT, _TINY = 0.8, 1e-4  # of the kept directions; of the strongest one's energy


class WhitenedGram(NamedTuple):
    whitening: Tensor
    eigenvalues: Tensor
    eigenvectors: Tensor
    noise: float  # about the largest eigenvalue of the noise alone


def fit_privately(
    model: Model, plan: BudgetPlan, public: PooledRows | None, seed: int, balance: bool
) -> None:
    """Fit the model's features and weights in place."""
    classes = plan.ask(NoisyClassCounts())
    fit_features_privately(model, plan, public, seed)
    design = Design(model, smoothest=True)
    if public:
        public_rows = design.columns(public.inputs(model)).cpu()
        gram = _measure_gram(plan, _public_whitening(public_rows, classes))
    else:
        gram = _whiten(plan, design.width)
    fits = _solve_ridge(gram, plan.ask(NoisyClassSums(gram.whitening)).sums["class_directions"])
    if balance:
        fits *= balancing_weights(classes).sqrt().unsqueeze(1)
    usual_row_length = design.table.norm(dim=1).mean() * sqrt(model.spec.inputs)
    set_class_fits(model, design, fits / float(usual_row_length))


def closed_form_shares(has_public_rows: bool) -> Shares:
    if has_public_rows:
        return {NoisyClassCounts: [0.02], NoisyGram: [0.3], NoisyClassSums: [0.68]}
    return {NoisyClassCounts: [0.01], NoisyGram: [0.125] * 4, NoisyClassSums: [0.35]}


def balancing_weights(classes: NoisySums) -> Tensor:
    sizes = classes.sums["counts"].clamp(0) + RARE_ROWS + classes.variance.sqrt()
    return sizes.mean() / sizes


def _public_whitening(rows: Tensor, classes: NoisySums) -> Tensor:
    """Onto the principal axes of these rows: `V diag(e + floor)^(-1/2)`. The floor decides how
    many directions come out about equally strong, and the later ones fade."""
    counts = classes.sums["counts"]
    # What the whole budget would be, had one client added all the noise that the counts have.
    [share] = closed_form_shares(has_public_rows=True)[NoisyClassCounts]
    budget = 2 / float(classes.variance) / share
    signal = max(float(counts.sum()), 1) * sqrt(budget / len(counts))
    flat = _FLAT_DIRECTIONS * sqrt(signal)

    # Few rows miss some directions, which are then added as the weakest.
    is_narrow = rows.shape[1] <= _MOST_DIRECTIONS
    rows = functional.pad(rows, (0, 0, 0, max(rows.shape[1] - len(rows), 0))) if is_narrow else rows
    _, singular_values, axes = torch.linalg.svd(rows, full_matrices=False)
    kept = min(ceil(_KEPT_PER_FLAT * flat), _MOST_DIRECTIONS, len(axes))
    energies = singular_values[:kept].square() + _TINY * (singular_values[0].square() + 1)

    def excess(log_floor: float) -> float:
        return float((energies / (energies + exp(log_floor))).sum()) - min(flat, _MOST_FLAT * kept)

    from scipy.optimize import brentq

    floor = exp(brentq(excess, -50, 50))
    whitening = axes[:kept].T * (energies + floor).rsqrt()
    return whitening * rows.norm() / (rows @ whitening).norm()  # so that rows keep their length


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
