"""Our CNN under a plain torch loop, for other simulators to drive."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.models.architectures import cnn

Rows = tuple[Tensor, Tensor]  # images and their labels

_VALIDATION_BATCH = 128  # faster than the whole split, which does not fit in the CPU's cache


@dataclass(frozen=True)
class PlainCnn:
    """The images are in 8 bits, channels last."""

    shards: list[Rows]
    validation: Rows
    classes: int
    batch_size: int
    learning_rate: float

    def make_network(self) -> nn.Module:
        _, height, width, channels = self.validation[0].shape
        return cnn((channels, height, width), self.classes)

    def shuffled(self, client: int) -> Rows:
        """Its rows as the network reads them, each image flipped and turned at random."""
        images, labels = self.shards[client]
        order, turns = torch.randperm(len(labels)), torch.randint(8, (len(labels),))
        pixel_orders = symmetries(images.shape[1:], images.device).index_select(0, turns)
        turned = images.flatten(1).index_select(0, order).gather(1, pixel_orders)
        return _as_inputs(turned.view_as(images)), labels[order]

    def train(self, network: nn.Module, client: int) -> int:
        optimizer = torch.optim.SGD(network.parameters(), self.learning_rate, fused=True)
        inputs, labels = self.shuffled(client)
        for x, y in zip(inputs.split(self.batch_size), labels.split(self.batch_size), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y).backward()
            optimizer.step()
        return len(labels)

    @torch.no_grad()
    def validate(self, network: nn.Module, share: slice = slice(None)) -> float:
        """The accuracy on the validation rows, or on a share of them."""
        images, labels = (tensor[share] for tensor in self.validation)
        logits = torch.cat([network(_as_inputs(x)) for x in images.split(_VALIDATION_BATCH)])
        return float((logits.argmax(1) == labels).float().mean())


def _as_inputs(images: Tensor) -> Tensor:
    return (images / 127.5 - 1).movedim(-1, 1)
