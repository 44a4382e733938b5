"""What trainers, algorithms and reports know of a model, whichever kind it is."""

import copy
import threading
from collections.abc import Sequence
from concurrent.futures import Executor
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from scipy.special import expit, softmax
from torch import Tensor, nn

from fedkanecoc.data.on_disk import mapped, rows_per_piece
from fedkanecoc.errors import RunError
from fedkanecoc.features.backbone import Backbone
from fedkanecoc.features.columns import Columns
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.examples import as_framings
from fedkanecoc.models.familiarity import Familiarity, traits
from fedkanecoc.models.heads import make_head
from fedkanecoc.models.readings import Reading, choose_framing
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.tensors import Tensors

# What is trained and averaged. The first axis of each tensor is the block: a part of the model
# that is averaged by itself. A bit bank has a block per bit, and any other network is one block.
Weights = Tensors

_INPUTS_PER_PASS = 2**21
_MOST_ROWS_PER_PASS = 1024  # so that a validation split has work for several threads
_this_thread = threading.local()


class Outputs(NamedTuple):
    logits: Tensor
    representation: Tensor  # what the last layer reads; the logits if no layer comes before it


class Model(nn.Module):
    """An example passes through three parts:

    1. `features`, which are fitted once and then frozen. A model of raw pixels has none.
    2. The network, which is trained. Subclasses supply it.
    3. The `head`, which says what the network's logits mean.
    """

    bank: BitBank | None
    is_users_own = False  # whether its network is a user's code, which may do anything
    has_independent_rows = True  # whether in training a row's logits depend on that row alone
    lineage = 0  # shared by copies of a network that its spec does not fully describe
    inputs_per_pass = _INPUTS_PER_PASS  # bounds the memory of a prediction

    def __init__(self, spec: ModelSpec) -> None:
        super().__init__()
        self.spec = spec
        self.features, self.head = make_features(spec), make_head(spec)
        self.familiarity = Familiarity(spec) if spec.has_familiarity else None

    # What each kind of model supplies.

    def outputs(self, inputs: Tensor) -> Outputs:
        """Run the network on what `prepare` gave."""
        raise NotImplementedError

    def bank_inputs(self, inputs: Tensor) -> Tensor:
        """What the bit bank reads, on [-1, 1]."""
        raise NotImplementedError

    def weights(self) -> dict[str, Tensor]:
        """The trained parameters, by block. They share the model's memory."""
        raise NotImplementedError

    def statistics(self) -> dict[str, Tensor]:
        """Buffers that training changes without a gradient, as BatchNorm's, by block."""
        return {}

    def set_weights(self, weights: Weights) -> None:
        """Copy weights, statistics or both into the model."""
        raise NotImplementedError

    def with_weights(self, weights: Weights, spec: ModelSpec | None = None) -> "Model":
        """Another model with the same features. It may share the memory of `weights`."""
        raise NotImplementedError

    def select(self, blocks: Sequence[int]) -> "Model":
        """The model of these blocks alone. A `range` of them shares this model's memory."""
        return self

    def new_copy(self) -> "Model":
        """With the same features, in memory of its own. Its weights may be unset."""
        raise NotImplementedError

    def cautions(self) -> list[str]:
        """What a user should know about their network before trusting its scores."""
        return []

    # What they share.

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    @property
    def filter_bank(self) -> FilterBank | None:
        stage = self.features.filters if isinstance(self.features, Backbone) else self.features
        return stage if isinstance(stage, FilterBank) else None

    def on(self, device: torch.device) -> Self:
        """This model if it is on that device, and otherwise a copy that is."""
        return self if self.device == device else copy.deepcopy(self).to(device)

    def working_copy(self) -> "Model":
        """A model like this one for the calling thread to train. It must set the weights first.

        Each thread keeps its last one, since a new one takes as long as training a small client.
        A user's module is copied each time, so that nothing in it passes from client to client.
        """
        if self.is_users_own:
            return self.new_copy()
        kept: Model | None = getattr(_this_thread, "model", None)
        if not kept or kept._likeness() != self._likeness():
            kept = _this_thread.model = self.new_copy()
        kept.features = self.features
        return kept

    def _likeness(self) -> tuple[Any, ...]:
        return self.spec, self.lineage, self.device

    def for_one_thread(self) -> "Model":
        """This model, or a copy if it is a user's, whose `forward` may keep something in `self`."""
        return self.working_copy() if self.is_users_own else self

    def frozen(self) -> dict[str, Tensor]:
        """The tensors that are fitted once, and that all blocks share."""
        parts = {"features": self.features, "familiarity": self.familiarity}
        return {k: v for name, part in parts.items() if part for k, v in part.named_buffers(name)}

    def prepare(self, examples: Tensor) -> Tensor:
        """What the network reads: rows x inputs, in 8 bits. No training changes it."""
        return self.features(examples) if self.features else examples.flatten(1)

    def forward(self, examples: Tensor) -> Tensor:
        return self.outputs(self.prepare(examples)).logits

    def logits_of(self, inputs: Tensor, pool: Executor | None = None) -> np.ndarray:
        """For any number of prepared rows, on a pool of threads if they can share the network."""
        if not len(inputs):  # which few modules can take
            return np.zeros((0, self.spec.logits), np.float32)
        passes = inputs.split(
            min(self.inputs_per_pass // self.spec.inputs + 1, _MOST_ROWS_PER_PASS)
        )
        apply = pool.map if pool and not self.is_users_own else map
        return torch.cat(list(apply(self._logits_of_pass, passes))).cpu().numpy()

    @torch.no_grad()
    def _logits_of_pass(self, inputs: Tensor) -> Tensor:
        return self.outputs(inputs).logits

    def distances(self, examples: np.ndarray, inputs: Tensor) -> np.ndarray:
        """How far each example is from the training rows; 0 if the model does not know."""
        if not self.familiarity:
            return np.zeros(len(examples))
        rows = _INPUTS_PER_PASS // self.spec.inputs + 1
        # Images may be many, and only a table's values say more than their inputs do.
        values = torch.tensor(examples) if self.spec.columns else inputs
        passes = zip(values.split(rows), inputs.split(rows), strict=True)
        distances = torch.cat([self.distances_of_pass(*pair) for pair in passes])
        return distances.nan_to_num(nan=torch.inf).numpy(force=True)

    def distances_of_pass(self, examples: Tensor, inputs: Tensor) -> Tensor:
        assert self.familiarity
        if isinstance(self.features, Columns):  # whose values may lie far beyond the grid
            inputs = inputs + self.features.excess(examples.to(self.device))
        elif self.familiarity.filters:
            inputs = self.familiarity.filters(inputs.unflatten(1, self.spec.shape))
        return self.familiarity(traits(self.spec, inputs))

    @property
    def distance_limit(self) -> float:
        return float(self.familiarity.limit) if self.familiarity else np.inf

    @standard_torch()
    def read(self, framings: np.ndarray) -> Reading:
        """Takes rows x framings x the model's shape, and reads each row in the framing that is
        nearest to the training rows."""
        if len(framings) <= rows_per_piece(framings.shape[1:], framings.dtype):
            return self._read_piece(np.asarray(framings))
        verdicts = []

        def chosen(piece: np.ndarray) -> np.ndarray:
            examples, *rest = self._read_piece(piece)
            verdicts.append(rest)
            return examples

        examples = mapped(chosen, framings)
        return Reading(examples, *map(np.concatenate, zip(*verdicts, strict=True)))

    def _read_piece(self, framings: np.ndarray) -> Reading:
        if (framings == framings[:, :1]).all():
            framings = framings[:, :1]
        inputs = [
            self.prepare(torch.as_tensor(x.copy(), device=self.device))
            for x in framings.swapaxes(0, 1)
        ]
        logits = np.stack([self.logits_of(x) for x in inputs], axis=1)
        pairs = zip(framings.swapaxes(0, 1), inputs, strict=True)
        distances = np.stack([self.distances(*pair) for pair in pairs], axis=1)
        scores = self.head.class_scores(logits.reshape(-1, logits.shape[2]))
        taken, has_rival = choose_framing(distances, scores.argmax(axis=1).reshape(distances.shape))
        best = np.arange(len(framings)), taken
        unfamiliar = distances[best] > self.distance_limit
        return Reading(framings[best], logits[best], unfamiliar, unfamiliar | has_rival)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated, for examples that are like the training rows."""
        if self.spec.is_multi_label:
            factors, offsets = np.array(self.spec.finding_calibration or [(1, 0)]).T
            return expit(logits * factors + offsets)
        return softmax(self.head.class_scores(logits) / self.spec.temperature, axis=1)

    def beliefs(self, reading: Reading) -> np.ndarray:
        """The probabilities, but nearly even for a doubtful example."""
        if self.spec.is_multi_label:  # where even would be no safer
            return self.probabilities(reading.logits)
        return reading.discounted(self.probabilities(reading.logits))

    def logits(self, examples: Any) -> np.ndarray:
        """`examples` as in `predict_proba`."""
        return self.read(as_framings(examples, self.spec)).logits

    def unfamiliar(self, examples: Any) -> np.ndarray:
        """Whether each example is unlike the training rows. `examples` as in `predict_proba`."""
        return self.read(as_framings(examples, self.spec)).unfamiliar

    def predict_proba(self, examples: Any) -> np.ndarray:
        """The probability of each class, as `fedkanecoc predict` gives it.

        Args:
            examples: An array or a list of images of any size, a list of image files, or rows of
                numbers. A DataFrame's columns go by name.

        Returns:
            Rows x classes.
        """
        return self.beliefs(self.read(as_framings(examples, self.spec)))


def make_features(spec: ModelSpec) -> FeatureStage | None:
    if spec.columns:
        return Columns(spec.column_inputs)
    filters = None
    if spec.feature_count:
        filters = FilterBank(spec.shape, spec.feature_count, spec.symmetric, spec.filter_side)
    return Backbone(spec.backbone, filters) if spec.backbone else filters


def per_block(numbers: Tensor, like: Tensor) -> Tensor:
    """One number for each block, shaped to multiply the tensor `like`."""
    return numbers.to(like.dtype).view(-1, *[1] * (like.ndim - 1))


def check_finite(weights: Weights, bits: Sequence[int] = ()) -> None:
    """Raise if training has diverged. `bits` are the numbers of the blocks, if they are bits."""
    for tensor in weights.values():
        is_finite = np.isfinite(tensor.reshape(len(tensor), -1).sum(1).numpy(force=True))
        if not is_finite.all():
            whose = f" of bit {bits[is_finite.argmin()]}" if len(bits) > 1 else ""
            raise RunError(f"the weights{whose} are not finite (try a lower learning-rate)")
