"""The default kind of model: a bank of KANs, one for each bit of the code."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from fedkanecoc.models.bank import BitBank, make_bank
from fedkanecoc.models.edges import on_grid
from fedkanecoc.models.model import Model, Outputs, Weights
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.tensors import Tensors


class Classifier(Model):
    """A model whose network is a bit bank. Each bit is a block.

    Args:
        spec: The architecture, the codebook and what the examples look like.
        rng: Draws the starting weights. Without it they are left unset.
    """

    bank: BitBank

    def __init__(self, spec: ModelSpec, rng: np.random.Generator | None) -> None:
        super().__init__(spec)
        self.bank = make_bank(spec, spec.inputs, rng)

    @classmethod
    def from_state_dict(cls, spec: ModelSpec, tensors: Tensors) -> "Classifier":
        """A model on the memory of these tensors, so that training it changes them."""
        model = cls(spec, None)
        model.load_state_dict(tensors, assign=True)
        return model.to(model.device)

    around = from_state_dict  # the name under which released programs call it

    def outputs(self, inputs: Tensor) -> Outputs:
        *hidden, logits = self.bank.layer_outputs(inputs)
        return Outputs(logits, hidden[-1] if hidden else logits)

    def bank_inputs(self, inputs: Tensor) -> Tensor:
        return on_grid(inputs)

    def weights(self) -> dict[str, Tensor]:
        return {name: parameter.data for name, parameter in self.named_parameters()}

    def set_weights(self, weights: Weights) -> None:
        for name, tensor in weights.items():
            self.get_parameter(name).data.copy_(tensor)

    def with_weights(self, weights: Weights, spec: ModelSpec | None = None) -> "Classifier":
        on_device = {name: tensor.to(self.device) for name, tensor in weights.items()}
        return self.from_state_dict(spec or self.spec, on_device | self.frozen())

    def select(self, blocks: Sequence[int]) -> "Classifier":
        if len(blocks) == self.spec.blocks:
            return self
        index = slice(blocks.start, blocks.stop) if isinstance(blocks, range) else list(blocks)
        # `.data`, or autograd would take a step on other bits for a change to these.
        weights = {name: tensor[index].data for name, tensor in self.weights().items()}
        return self.with_weights(weights, self.spec.select(blocks))

    def new_copy(self) -> "Classifier":
        model = Classifier(self.spec, None).to(self.device)
        model.features = self.features
        return model
