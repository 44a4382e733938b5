"""The whole model: images in, class probabilities out."""

from collections.abc import Mapping
from dataclasses import replace
from math import prod

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.errors import RunError
from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.heads import EcocHead, SoftmaxHead
from fedkanecoc.models.spec import ModelSpec

Weights = Mapping[str, Tensor]  # each with the bit as its first axis

_PIXELS_PER_PASS = 2**19  # keeps the terms of one prediction pass in the processor's cache


class Classifier(nn.Module):
    """A bit bank under a head. `rng` as in `BitBank`."""

    def __init__(self, spec: ModelSpec, rng: np.random.Generator | None) -> None:
        super().__init__()
        self.spec = spec
        self.head: EcocHead | SoftmaxHead = (
            EcocHead(np.array(spec.codebook), spec.decoding)
            if spec.codebook
            else SoftmaxHead(len(spec.class_names))
        )
        splines = {"order": spec.order, "scale": spec.scale, "centred": spec.centred}
        self.bank = BitBank(
            self.head.networks,
            [prod(spec.image_shape), *spec.hidden, self.head.outputs],
            rng,
            spec.kan,
            grid=spec.grid,
            **(splines if spec.kan == "bspline" else {}),
        )

    @classmethod
    def around(cls, spec: ModelSpec, weights: Weights) -> "Classifier":
        """A model on these very tensors: training it changes them."""
        model = cls(spec, None)
        model.load_state_dict(weights, assign=True)
        return model.to(model.device)

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def select(self, bits: slice) -> "Classifier":
        """Some of the bits, as a model that shares their weights with this one."""
        codebook = self.spec.codebook and tuple(row[bits] for row in self.spec.codebook)
        # `.data`, or autograd would take a step on other bits for a change to these.
        weights = {name: tensor[bits].data for name, tensor in self.state_dict().items()}
        return self.around(replace(self.spec, codebook=codebook), weights)

    def forward(self, images: Tensor, precision: torch.dtype | None = None) -> Tensor:
        logits: Tensor = self.bank(images.flatten(1), precision)
        return logits

    @torch.no_grad()
    def logits(self, images: np.ndarray, precision: torch.dtype | None = None) -> np.ndarray:
        """For 8-bit images of the shape that the model was trained on."""
        inputs = prod(self.spec.image_shape)
        if images.dtype != np.uint8 or images.shape[1:] != self.spec.image_shape:
            raise RunError(
                f"The model takes uint8 images of the shape {self.spec.image_shape}, "
                f"not {images.dtype} of {images.shape[1:]}."
            )
        passes = torch.tensor(images, device=self.device).split(_PIXELS_PER_PASS // inputs + 1)
        return torch.cat([self(batch, precision) for batch in passes]).cpu().numpy()

    def predict_proba(self, images: np.ndarray) -> np.ndarray:
        return self.head.probabilities(self.logits(images))


def check_finite(weights: Weights) -> None:
    """Raise, naming the bit, if training has diverged."""
    for tensor in weights.values():
        if (broken := ~tensor.flatten(1).sum(1).isfinite()).any():
            raise RunError(
                f"the weights of bit {int(broken.nonzero()[0])} are not finite "
                "(try a lower learning-rate)"
            )
