"""Our CNN in torch's own layers and under a plain loop, for other simulators to drive."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from fedkanecoc.features.symmetries import symmetries
from fedkanecoc.models.architectures import cnn
from fedkanecoc.models.pooled_convolution import PooledConvolution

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
    steps: int = 0  # of a client in a round; if 0, a whole pass
    evaluate_every: int = 1

    @property
    def rows_per_round(self) -> list[int]:
        most = self.steps * self.batch_size
        return [min(len(labels), most or len(labels)) for _, labels in self.shards]

    def make_network(self, with_our_loops: bool = False) -> nn.Module:
        _, height, width, channels = self.validation[0].shape
        network = cnn((channels, height, width), self.classes)
        if with_our_loops:
            return network
        return nn.Sequential(
            *(
                nn.Sequential(*part) if isinstance(part, PooledConvolution) else part
                for part in network
            )
        )

    def shuffled(self, client: int) -> Rows:
        """Its rows of one round as the network reads them, each flipped and turned at random."""
        images, labels = self.shards[client]
        order = torch.randperm(len(labels))[: self.steps * self.batch_size or None]
        turns = torch.randint(8, order.shape)
        pixel_orders = symmetries(images.shape[1:], images.device).index_select(0, turns)
        turned = images.flatten(1).index_select(0, order).gather(1, pixel_orders)
        return _as_inputs(turned.unflatten(1, images.shape[1:])), labels[order]

    def train(self, network: nn.Module, client: int) -> int:
        """Gives the client's rows, by which its update counts."""
        optimizer = torch.optim.SGD(network.parameters(), self.learning_rate, fused=True)
        inputs, labels = self.shuffled(client)
        for x, y in zip(inputs.split(self.batch_size), labels.split(self.batch_size), strict=True):
            optimizer.zero_grad()
            functional.cross_entropy(network(x), y).backward()
            optimizer.step()
        return len(self.shards[client][1])

    @torch.no_grad()
    def validate(self, network: nn.Module, share: slice = slice(None)) -> float:
        """The accuracy on the validation rows, or on a share of them."""
        images, labels = (tensor[share] for tensor in self.validation)
        logits = torch.cat([network(_as_inputs(x)) for x in images.split(_VALIDATION_BATCH)])
        return float((logits.argmax(1) == labels).float().mean())


def _as_inputs(images: Tensor) -> Tensor:
    return (images / 127.5 - 1).movedim(-1, 1)
