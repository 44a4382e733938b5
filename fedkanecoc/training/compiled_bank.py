"""A bit bank as the compiled loops hold it."""

from collections.abc import Sequence
from functools import cached_property
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.kernels import later_layers
from fedkanecoc.kernels.descent import Step, descend
from fedkanecoc.kernels.first_layer import Correction
from fedkanecoc.kernels.packed import NOT_WANTED
from fedkanecoc.models.bspline import BSplineLayer
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.edges import EdgeLayer
from fedkanecoc.models.model import Weights
from fedkanecoc.models.splines import cell_polynomials
from fedkanecoc.training.objectives import LinearCorrection, Objective

_of_models: WeakKeyDictionary[Classifier, "CompiledBank"] = WeakKeyDictionary()


class CompiledBank:
    """The first layer is a packed copy. The later ones work on the model's own memory."""

    def __init__(self, model: Classifier, adam: bool) -> None:
        first, *later = model.bank.layers
        assert isinstance(first, EdgeLayer)
        self.adam, self.weight = adam, first.weight.data
        self.class_targets, self.first = model.head.class_targets(), first.packed(adam)
        self.first_weights, *of_later = (
            {name: p.data for name, p in layer.named_parameters(f"bank.layers.{number}")}
            for number, layer in enumerate(model.bank.layers)
        )
        self.later = [
            LaterLayer(layer, weights, adam)  # type: ignore[arg-type]
            for layer, weights in zip(later, of_later, strict=True)
        ]
        # The weights that `first` and `_anchor` are known to hold. Many clients start from the
        # same, and packing them costs as much as a step.
        self.holds: Weights | None = None
        self._anchor_holds: Weights | None = None

    def is_on_memory_of(self, model: Classifier) -> bool:
        first, *_ = model.bank.layers
        return bool(first.weight.data_ptr() == self.weight.data_ptr())  # type: ignore[operator]

    def go_to(self, start: Weights) -> None:
        """And forget the later layers' moments."""
        if self.holds is not start:
            self.first.read(self._of_first_layer(start))
            self.holds = start
        for layer in self.later:
            layer.go_to(start)

    def write_back(self) -> None:
        """Bring the model's first layer up to date."""
        self.first.write(self._of_first_layer(self.first_weights))

    def anchor(self, start: Weights) -> np.ndarray:
        """The first layer of `start`, packed."""
        if self._anchor_holds is not start:
            self.first.read(self._of_first_layer(start), into=self._anchor)
            self._anchor_holds = start
        return self._anchor

    def correction(self, objective: LinearCorrection) -> Correction:
        if objective.shift:
            self.first.read(self._of_first_layer(objective.shift), into=self._shift)
        return (
            np.float32(objective.pull),
            self.anchor(objective.start) if objective.pull else NOT_WANTED,
            self._shift if objective.shift else NOT_WANTED,
            self._gradient_sums if objective.sums_gradients else NOT_WANTED,
        )

    def unpacked(self, packed: np.ndarray) -> dict[str, Tensor]:
        tensors = {name: torch.empty_like(weight) for name, weight in self.first_weights.items()}
        self.first.write(self._of_first_layer(tensors), source=packed)
        return tensors

    @cached_property
    def _anchor(self) -> np.ndarray:
        return self.first.zeros()

    @cached_property
    def _shift(self) -> np.ndarray:
        return self.first.zeros()

    @cached_property
    def _gradient_sums(self) -> np.ndarray:
        return self.first.zeros()

    def _of_first_layer(self, weights: Weights) -> Sequence[np.ndarray]:
        return [weights[name].numpy() for name in self.first_weights]


def compiled_bank(model: Classifier, adam: bool) -> CompiledBank:
    """That of the model's last training: getting fresh pages costs as much as a step."""
    bank = _of_models.get(model)
    if not (bank and bank.adam == adam and bank.is_on_memory_of(model)):
        bank = _of_models[model] = CompiledBank(model, adam)
    return bank


class LaterLayer:
    def __init__(self, layer: BSplineLayer, weights: Weights, adam: bool) -> None:
        self.weights, self.parameters = weights, [weight.numpy() for weight in weights.values()]
        self.moments = [np.zeros((2, p.size if adam else 0), np.float32) for p in self.parameters]
        polynomials = cell_polynomials(layer.order, torch.float32, torch.device("cpu"))
        self.basis = (polynomials.numpy(), layer.centres().numpy(), float(layer.reach))
        self.factors = np.ones_like(self.parameters[0])  # the scale of each weight

    def go_to(self, start: Weights) -> None:
        for name, parameter, moments in zip(
            self.weights, self.parameters, self.moments, strict=True
        ):
            parameter[:], moments[:] = start[name].numpy(), 0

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

    def update(self, y: np.ndarray, x: np.ndarray, step: Step, objective: Objective | None) -> None:
        weight, *scale = self.parameters
        grad_edges = later_layers.backward(
            self.edges, self.terms, self.slopes, y, x, weight.shape[-1]
        ).reshape(weight.shape)
        gradients = [grad_edges * self.factors]
        if scale:
            gradients.append((grad_edges * weight)[..., :-1].sum(axis=-1))
        for name, parameter, moments, gradient in zip(
            self.weights, self.parameters, self.moments, gradients, strict=True
        ):
            if objective:
                objective.correct(name, self.weights[name], torch.from_numpy(gradient))
            descend(parameter.ravel(), moments, gradient.ravel(), step)
