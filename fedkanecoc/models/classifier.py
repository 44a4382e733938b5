"""The whole model: examples in, class probabilities out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.codes.decoding import softmax
from fedkanecoc.errors import RunError
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.features.stage import Columns, FeatureStage
from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.heads import EcocHead, SoftmaxHead
from fedkanecoc.models.refinement import later_grid
from fedkanecoc.models.spec import ModelSpec

Weights = Mapping[str, Tensor]  # each with the bit as its first axis

_INPUTS_PER_PASS = 2**21  # bounds the memory of a prediction


class Classifier(nn.Module):
    """A bit bank under a head, reading pixels, a filter bank or a table's columns.
    `rng` as in `BitBank`."""

    def __init__(self, spec: ModelSpec, rng: np.random.Generator | None) -> None:
        super().__init__()
        self.spec = spec
        self.features: FeatureStage | None = None
        if spec.columns:
            self.features = Columns(len(spec.columns))
        elif spec.feature_count:
            self.features = FilterBank(spec.shape, spec.feature_count, spec.symmetric)
        self.head: EcocHead | SoftmaxHead = (
            EcocHead(np.array(spec.codebook), spec.decoding, spec.erased)
            if spec.codebook
            else SoftmaxHead(len(spec.class_names))
        )
        widths = [spec.inputs, *spec.hidden, self.head.outputs]
        self.bank = BitBank(self.head.networks, widths, rng, spec.kan, **_layer_options(spec))

    @classmethod
    def around(cls, spec: ModelSpec, tensors: Mapping[str, Tensor]) -> "Classifier":
        """A model on these very weights and frozen tensors: training it changes them."""
        model = cls(spec, None)
        model.load_state_dict(tensors, assign=True)
        return model.to(model.device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def weights(self) -> dict[str, Tensor]:
        """What is trained and averaged."""
        return {name: parameter.data for name, parameter in self.named_parameters()}

    def set_weights(self, weights: Weights) -> None:
        for name, tensor in weights.items():
            self.get_parameter(name).data.copy_(tensor)

    def frozen(self) -> dict[str, Tensor]:
        """What is fitted once, and shared by all bits."""
        return dict(self.features.named_buffers("features")) if self.features else {}

    def select(self, bits: slice) -> "Classifier":
        """Some of the bits, as a model that shares their weights with this one."""
        # `.data`, or autograd would take a step on other bits for a change to these.
        weights = {name: tensor[bits].data for name, tensor in self.weights().items()}
        spec = self.spec.select(range(self.head.networks)[bits])
        return self.around(spec, weights | self.frozen())

    def forward(self, examples: Tensor) -> Tensor:
        logits: Tensor = self.bank(self.inputs(examples))
        return logits

    def inputs(self, examples: Tensor) -> Tensor:
        """What the bank reads: rows x inputs, in 8 bits."""
        return self.features(examples) if self.features else examples.flatten(1)

    @torch.no_grad()
    def bank_logits(self, inputs: Tensor) -> np.ndarray:
        passes = inputs.split(_INPUTS_PER_PASS // self.spec.inputs + 1)
        return torch.cat([self.bank(batch) for batch in passes]).cpu().numpy()

    def logits(self, examples: np.ndarray) -> np.ndarray:
        """For images of 0 to 255, or rows of numbers. A DataFrame's columns go by name."""
        columns, shape = list(self.spec.columns), self.spec.shape
        if columns and hasattr(examples, "columns"):
            if absent := set(columns) - set(examples.columns):
                raise RunError(f"The model takes the column {min(absent)!r} too.")
            examples = examples[columns]
        examples = np.asarray(examples, np.float64 if columns else None)
        if examples.shape[1:] != shape or not (columns or examples.dtype == np.uint8):
            raise RunError(
                f"The model takes {'rows' if columns else 'uint8 images'} of the shape {shape}, "
                f"not {examples.dtype} of {examples.shape[1:]}."
            )
        if columns and not np.isfinite(examples).all():
            raise RunError(
                f"Row {np.isfinite(examples).all(axis=1).argmin()} has a value that is not finite."
            )
        return self.bank_logits(self.inputs(torch.as_tensor(examples.copy(), device=self.device)))

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        return softmax(self.head.class_scores(logits) / self.spec.temperature)

    def predict_proba(self, examples: np.ndarray) -> np.ndarray:
        return self.probabilities(self.logits(examples))


def _layer_options(spec: ModelSpec) -> dict[str, Any]:
    if spec.kan != "bspline":
        return {} if spec.kan == "linear" else {"grid": spec.grid}
    splines = {"order": spec.order, "scale": spec.scale, "centred": spec.centred}
    return splines | {"grid": spec.grid << spec.refinements, "later": later_grid(spec)}


def check_finite(weights: Weights) -> None:
    """Raise, naming the bit, if training has diverged."""
    for tensor in weights.values():
        if not np.isfinite(sums := tensor.flatten(1).sum(1).numpy(force=True)).all():
            bit = np.isfinite(sums).argmin()
            raise RunError(f"the weights of bit {bit} are not finite (try a lower learning-rate)")
