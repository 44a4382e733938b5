"""How far an example lies from the training rows: the Mahalanobis distance of a few traits."""

import torch
from torch import Tensor, nn

from fedkanecoc.features.filters import FilterBank
from fedkanecoc.hardware import cached_tensors
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.seeds import generator

MOST_TRAITS = 128

_ROWS_PER_AXIS = 5  # so that the axes of a few rows do not spell those rows out
_USUAL_SPREAD = 32  # in levels: nearly that of a column on the grid
_LEAST_VARIANCE = 0.25  # in squared levels; rounding alone makes a third of that


class Familiarity(nn.Module):
    """An example is unfamiliar if its distance passes `limit`.

    The traits are some of the model's features. Raw pixels say too little, so a model of those
    gets `filters` for this alone.
    """

    mean: Tensor
    whitening: Tensor
    limit: Tensor

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        count = min(spec.inputs, MOST_TRAITS)
        # A rare yes is at the grid's end, and its column varies too little to make that far.
        self.least_spread = _USUAL_SPREAD if spec.columns else 0
        self.filters: FilterBank | None = None
        if spec.reads_pixels:
            count = MOST_TRAITS
            self.filters = FilterBank(spec.shape, count, spec.symmetric, spec.filter_side)
        self.register_buffer("mean", torch.zeros(count))
        self.register_buffer("whitening", torch.zeros(count, count))
        self.register_buffer("limit", torch.zeros(1))

    def fit(self, moments: Tensor, with_pairs: bool = True) -> None:
        """From the summed products of the rows' traits, with a 1 before them. Only the main axes
        are kept, and all others get one variance, as in probabilistic PCA."""
        rows = float(moments[0, 0])
        mean = moments[0, 1:] / rows
        covariance = moments[1:, 1:] / rows - mean.outer(mean)
        if not with_pairs:
            covariance = covariance.diag().diag()
        covariance.diagonal().add_(_LEAST_VARIANCE).clamp_(min=self.least_spread**2)
        spread = covariance.diagonal().sqrt()
        variances, axes = torch.linalg.eigh(covariance / spread.outer(spread))
        minor = max(0, len(mean) - int(rows) // _ROWS_PER_AXIS)
        if minor:
            variances[:minor] = variances[:minor].mean()
        self.mean.copy_(mean)
        self.whitening.copy_(axes * variances.rsqrt() @ axes.T / spread.unsqueeze(1))

    def forward(self, traits: Tensor) -> Tensor:
        """The distances, scaled so that a training row's is about 1."""
        whitened = (traits - self.mean) @ self.whitening.double()
        return whitened.square().mean(1).sqrt()


def traits(spec: ModelSpec, levels: Tensor) -> Tensor:
    """From the levels of features to whole numbers, whose sums are the same in any order."""
    if spec.columns and spec.inputs > MOST_TRAITS:
        return levels.double() @ _random_signs(spec.inputs).to(levels.device)
    return levels[:, :MOST_TRAITS].double()


@cached_tensors
def _random_signs(columns: int) -> Tensor:
    return torch.tensor(generator(0, "traits").choice([-1.0, 1.0], (columns, MOST_TRAITS)))
