"""A step by compiled loops, for B-splines on a CPU. Tests hold it to autograd's."""

from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.kernels import later_layers
from fedkanecoc.kernels.descent import Step, descend
from fedkanecoc.kernels.packed import PackedLayer
from fedkanecoc.models.bspline import BSplineLayer
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.edges import EdgeLayer
from fedkanecoc.models.model import Weights
from fedkanecoc.models.splines import cell_polynomials
from fedkanecoc.training.optimizers import BETA1, BETA2, EPSILON
from fedkanecoc.training.steps import LossTerms

_buffers: WeakKeyDictionary[EdgeLayer, PackedLayer] = WeakKeyDictionary()


class CompiledStepper:
    """Starts from `start`, and leaves the first layer of the model stale until `finish`."""

    def __init__(self, model: Classifier, terms: LossTerms, optimizer: str, start: Weights) -> None:
        first, *later = model.bank.layers
        assert isinstance(first, EdgeLayer)
        self.adam, self.step_count = optimizer == "adam", np.zeros(1, np.int64)
        names, count = list(model.weights()), len(list(first.parameters()))
        model.set_weights({name: start[name] for name in names[count:]})
        self.first = _packed(first, self.adam)
        self.first.read([start[name].numpy() for name in names[:count]])
        self.parameters = [parameter.data.numpy() for parameter in first.parameters()]
        self.later = [_LaterLayer(layer, self.adam) for layer in later]  # type: ignore[arg-type]
        self.logit_count = model.spec.logits
        offset, class_weights = (tensor.numpy() for tensor in terms)
        self.loss = (model.head.class_targets(), offset, class_weights, not model.spec.codebook)

    def steps(
        self,
        inputs: Tensor,
        labels: Tensor,
        batch_size: int,
        rate: float,
        rng: np.random.Generator,
        is_last: bool,
    ) -> float:
        x, classes = inputs.numpy(), labels.numpy()
        if not (self.later or self.adam):
            return self.first.sgd_steps(x, classes, batch_size, self.loss, self._next_step(rate))
        total = 0.0
        for start in range(0, len(x), batch_size):
            rows = slice(start, start + batch_size)
            last = is_last and rows.stop >= len(x)
            total += self._step(x[rows], classes[rows], self._next_step(rate), last)
        return total

    def logits(self, inputs: Tensor) -> Tensor:
        return torch.tensor(self._forward(inputs.numpy())[-1][:, : self.logit_count])

    def finish(self) -> None:
        self.first.write(self.parameters)

    def state(self) -> list[Tensor]:
        later = [moments for layer in self.later for moments in layer.moments]
        return [
            torch.from_numpy(x) for x in (self.step_count, self.first.moments, *later) if x.size
        ]

    def _forward(self, x: np.ndarray) -> list[np.ndarray]:
        outputs = [self.first.forward(x)]
        for layer in self.later:
            outputs.append(layer.forward(outputs[-1]))
        return outputs

    def _step(self, x: np.ndarray, labels: np.ndarray, step: Step, final: bool) -> float:
        """Each layer's outputs are overwritten by their gradients on the way back."""
        outputs = self._forward(x)
        loss: float = later_layers.cross_entropy(outputs[-1], labels, *self.loss)
        for layer in reversed(self.later):
            layer.update(outputs.pop(), outputs[-1], step)
        self.first.update(x, outputs[0], step, self.step_count[0] == 1, final)
        return loss * len(x)

    def _next_step(self, rate: float) -> Step:
        """With both of Adam's bias corrections folded into the size and epsilon."""
        self.step_count += 1
        count = int(self.step_count[0])
        root = (1 - BETA2**count) ** 0.5
        size = rate * root / (1 - BETA1**count) if self.adam else rate
        return tuple(map(np.float32, (size, BETA1, BETA2, EPSILON * root)))


def _packed(layer: EdgeLayer, adam: bool) -> PackedLayer:
    """In the memory of the layer's last training: getting fresh pages costs as much as a step."""
    packed = _buffers.get(layer)
    if not packed or bool(packed.moments.size) != adam:
        packed = _buffers[layer] = layer.packed(adam)
    return packed


class _LaterLayer:
    """Works on the layer's own memory."""

    def __init__(self, layer: BSplineLayer, adam: bool) -> None:
        self.parameters = [parameter.data.numpy() for parameter in layer.parameters()]
        self.moments = [np.zeros((2, p.size if adam else 0), np.float32) for p in self.parameters]
        polynomials = cell_polynomials(layer.order, torch.float32, torch.device("cpu"))
        self.basis = (polynomials.numpy(), layer.centres().numpy(), float(layer.reach))
        self.factors = np.ones_like(self.parameters[0])  # the scale of each weight

    def forward(self, x: np.ndarray) -> np.ndarray:
        weight, *scale = self.parameters
        networks, outputs = weight.shape[:2]
        if scale:
            self.factors[..., :-1] = scale[0][..., None]
        self.edges = (weight * self.factors).reshape(networks, outputs, -1)
        self.terms, self.slopes = np.empty((2, networks, len(x), self.edges.shape[2]), np.float32)
        y = np.empty((len(x), networks * outputs), np.float32)
        later_layers.spline_terms(x, *self.basis, self.terms, self.slopes)
        later_layers.forward(self.edges, self.terms, y)
        return y

    def update(self, y: np.ndarray, x: np.ndarray, step: Step) -> None:
        weight, *scale = self.parameters
        grad_edges = later_layers.backward(
            self.edges, self.terms, self.slopes, y, x, weight.shape[-1]
        ).reshape(weight.shape)
        gradients = [grad_edges * self.factors]
        if scale:
            gradients.append((grad_edges * weight)[..., :-1].sum(axis=-1))
        for parameter, moments, gradient in zip(
            self.parameters, self.moments, gradients, strict=True
        ):
            descend(parameter.ravel(), moments, gradient.ravel(), step)
