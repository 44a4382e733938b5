"""The built-in torch modules. Each is a factory, just as a user would write one."""

from collections.abc import Callable
from math import prod

from torch import Tensor, nn

from fedkanecoc.errors import RunError
from fedkanecoc.models.pooled_convolution import PooledConvolution

# Called with the shape of an example, channels first, and the number of outputs.
Factory = Callable[..., nn.Module]

_LARGEST_SMALL_IMAGE = 64  # pixels a side


def mlp(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Two hidden layers of 200 units, as in the FedAvg paper (McMahan et al. 2017)."""
    return nn.Sequential(
        nn.Flatten(),
        nn.Linear(prod(shape), 200),
        nn.ReLU(),
        nn.Linear(200, 200),
        nn.ReLU(),
        nn.Linear(200, outputs),
    )


def cnn(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Four 3 x 3 convolutions, and then the greatest response of each channel in the image.

    It normalises by groups of channels. BatchNorm would take a client's class mix for the mean of
    the data, and so fails under label skew (Hsieh et al. 2020).
    """
    return nn.Sequential(
        _ChannelsLast(),
        _convolution(_channels(shape, "cnn"), 24),
        _convolution(24, 32),
        _convolution(32, 64),
        _convolution(64, 64, halve=False),
        _GreatestResponse(),
        nn.Linear(64, outputs),
    )


def resnet18(shape: tuple[int, ...], outputs: int) -> nn.Module:
    """Torchvision's, from random weights. Small images get a 3 x 3 first layer and no pooling after
    it, as is usual on CIFAR and MedMNIST."""
    from torchvision import models

    channels, network = _channels(shape, "resnet18"), models.resnet18(num_classes=outputs)
    if max(shape[1:]) <= _LARGEST_SMALL_IMAGE:
        network.conv1 = nn.Conv2d(channels, 64, 3, padding=1, bias=False)
        network.maxpool = nn.Identity()
    else:
        network.conv1 = nn.Conv2d(channels, 64, 7, stride=2, padding=3, bias=False)
    return network


ARCHITECTURES: dict[str, Factory] = {"mlp": mlp, "cnn": cnn, "resnet18": resnet18}


class _ChannelsLast(nn.Module):
    """Changes only the order in memory, to the one in which convolutions are fastest."""

    def forward(self, images: Tensor) -> Tensor:
        return images.movedim(1, -1).contiguous().movedim(-1, 1)  # which `vmap` can follow


class _GreatestResponse(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps.amax(dim=(2, 3))


def _convolution(inputs: int, outputs: int, halve: bool = True) -> nn.Module:
    later = nn.GroupNorm(4, outputs), nn.ReLU()
    if halve:
        return PooledConvolution(inputs, outputs, *later)
    return nn.Sequential(nn.Conv2d(inputs, outputs, 3, padding=1), nn.Identity(), *later)


def _channels(shape: tuple[int, ...], name: str) -> int:
    if len(shape) == 4:
        raise RunError(f"{name} reads 2D images; for volumes, use kan, mlp or a module of your own")
    if len(shape) != 3:
        raise RunError(f"{name} reads pixels, and not a table or a filter bank; mlp reads those")
    return shape[0]
