"""A model's network as a function of its parameters, which `vmap` and `grad` can transform."""

from torch import Tensor, nn
from torch.func import functional_call

from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors


class Network(nn.Module):
    """The part of a model that comes after its features. It works on a copy, since a call swaps
    the parameters out."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model.working_copy()
        self.model.set_weights(model.weights() | model.statistics())
        self.trained = {name: self.model.get_parameter(name).data for name in model.weights()}

    def forward(self, inputs: Tensor) -> Tensor:
        return self.model.outputs(inputs).logits

    def logits(self, parameters: Tensors, inputs: Tensor) -> Tensor:
        """With these in place of the `trained` parameters."""
        own = {f"model.{name}": tensor for name, tensor in parameters.items()}
        return functional_call(self, own, inputs)
