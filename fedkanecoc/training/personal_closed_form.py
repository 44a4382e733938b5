"""A client's own model in closed form: ridge regression onto what the shared model gets wrong.

With X the design matrix of its rows, W their class weights and R the shared model's residuals, the
change to the coefficients is `(X'WX + strength I)^-1 X'WR`.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model

RIGID = 1e30  # a strength that leaves the shared model as it is
_ROWS_PER_PASS = 1024


def pulled_towards(
    model: Model,
    inputs: Tensor,
    labels: np.ndarray,
    weights: Tensor,
    strengths: Sequence[float],
    target_sizes: np.ndarray | None = None,
) -> Iterator[Model]:
    """A model for each strength of the pull towards the shared `model`. `weights` and
    `target_sizes` are by row."""
    design, roots = Design(model), weights.sqrt().unsqueeze(1)
    residuals = _residuals(model, inputs, labels, weights, target_sizes) * roots

    # Whichever is smaller: the products of the rows with each other, or of the columns.
    by_rows = len(labels) <= design.width
    if by_rows:
        columns = design.columns(inputs) * roots
        products, targets = columns @ columns.T, residuals
    else:
        products = roots.new_zeros(design.width, design.width)
        targets = roots.new_zeros(design.width, residuals.shape[1])
        for rows in torch.arange(len(labels)).split(_ROWS_PER_PASS):
            columns = design.columns(inputs[rows]) * roots[rows]
            products.addmm_(columns.T, columns)
            targets.addmm_(columns.T, residuals[rows])

    [(name, shared)] = model.weights().items()
    for strength in strengths:
        if strength >= RIGID:
            yield model
            continue
        penalised = products.clone()
        penalised.diagonal().add_(strength)
        change = torch.cholesky_solve(targets, torch.linalg.cholesky(penalised))
        change = columns.T @ change if by_rows else change
        yield model.with_weights(
            {name: shared + design.edge_weights(change.T).reshape_as(shared).float()}
        )


def _residuals(
    model: Model,
    inputs: Tensor,
    labels: np.ndarray,
    weights: Tensor,
    target_sizes: np.ndarray | None = None,
) -> Tensor:
    """The targets are put on the scale of the logits, for which a least-squares fit has its
    residuals at right angles to itself."""
    logits = weights.new_tensor(model.logits_of(inputs))
    targets = weights.new_tensor(model.head.class_targets()[labels])
    if target_sizes is not None:
        targets *= weights.new_tensor(target_sizes).unsqueeze(1)
    if not model.spec.codebook:  # where only differences between logits count
        logits, targets = logits - logits.mean(1, True), targets - targets.mean(1, True)
    sizes = [weights @ (a * b).sum(1) for a, b in ((logits, logits), (logits, targets))]
    least_agreement = (sizes[0] * (weights @ targets.square().sum(1))).sqrt() / 2
    return targets * (sizes[0] / sizes[1].maximum(least_agreement)).nan_to_num(1) - logits
