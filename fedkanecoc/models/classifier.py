"""The whole model: examples in, class probabilities out."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.codes.decoding import softmax
from fedkanecoc.errors import RunError
from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.examples import as_framings
from fedkanecoc.models.familiarity import Familiarity, traits
from fedkanecoc.models.heads import EcocHead, SoftmaxHead
from fedkanecoc.models.readings import Reading, choose_framing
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
        self.familiarity = Familiarity(spec) if spec.has_familiarity else None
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
        parts = {"features": self.features, "familiarity": self.familiarity}
        return {k: v for name, part in parts.items() if part for k, v in part.named_buffers(name)}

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

    def distances(self, examples: np.ndarray, inputs: Tensor) -> np.ndarray:
        """Of examples from the training rows, given their `inputs`; 0 if it does not know."""
        if not self.familiarity:
            return np.zeros(len(examples))
        if isinstance(self.features, Columns):  # whose values may lie far beyond the grid
            inputs = inputs + self.features.excess(torch.tensor(examples, device=self.device))
        elif self.familiarity.filters:
            inputs = self.familiarity.filters(inputs.view(len(inputs), *self.spec.shape))
        passes = inputs.split(_INPUTS_PER_PASS // inputs.shape[1] + 1)
        distances = torch.cat([self.familiarity(traits(self.spec, batch)) for batch in passes])
        return distances.nan_to_num(nan=torch.inf).numpy(force=True)

    @property
    def distance_limit(self) -> float:
        return float(self.familiarity.limit) if self.familiarity else np.inf

    @standard_torch()
    def read(self, framings: np.ndarray) -> Reading:
        """From rows x framings x the model's shape. Of a row's framings it takes the one nearest
        to the training rows."""
        if (framings == framings[:, :1]).all():
            framings = framings[:, :1]
        inputs = [
            self.inputs(torch.as_tensor(x.copy(), device=self.device))
            for x in framings.swapaxes(0, 1)
        ]
        logits = np.stack([self.bank_logits(x) for x in inputs], axis=1)
        pairs = zip(framings.swapaxes(0, 1), inputs, strict=True)
        distances = np.stack([self.distances(*pair) for pair in pairs], axis=1)
        scores = self.head.class_scores(logits.reshape(-1, logits.shape[2]))
        taken, has_rival = choose_framing(distances, scores.argmax(axis=1).reshape(distances.shape))
        best = np.arange(len(framings)), taken
        unfamiliar = distances[best] > self.distance_limit
        return Reading(framings[best], logits[best], unfamiliar, unfamiliar | has_rival)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """For examples like the training rows."""
        return softmax(self.head.class_scores(logits) / self.spec.temperature)

    def beliefs(self, reading: Reading) -> np.ndarray:
        """The probabilities, but nearly even for a doubtful example."""
        return reading.discounted(self.probabilities(reading.logits))

    def logits(self, examples: Any) -> np.ndarray:
        """`examples` as in `predict_proba`."""
        return self.read(as_framings(examples, self.spec)).logits

    def unfamiliar(self, examples: Any) -> np.ndarray:
        """Whether each example is unlike the training rows. `examples` as in `predict_proba`."""
        return self.read(as_framings(examples, self.spec)).unfamiliar

    def predict_proba(self, examples: Any) -> np.ndarray:
        """Rows x classes, as `fedkanecoc predict` has them.

        `examples` is an array or a list of images of any size, a list of image files, or rows of
        numbers. A DataFrame's columns go by name.
        """
        return self.beliefs(self.read(as_framings(examples, self.spec)))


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
