"""A frozen pretrained network from timm, as a source of features."""

import json
import threading
from functools import lru_cache
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.errors import RunError
from fedkanecoc.features import weights
from fedkanecoc.features.cache import cached
from fedkanecoc.features.filters import FilterBank
from fedkanecoc.features.maps import resized
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.plugins import blaming
from fedkanecoc.seeds import generator

MOST_FEATURES, LARGEST_USUAL_SIDE = 3072, 224
_DEPTHS = (0.5, 0.75, 1)  # of the network's blocks or stages
_IMAGES_PER_PASS = 32
_LEAST_SPREAD = 1e-4
_PREPROCESSING = 2  # raise it whenever the same weights would give other features
_loading = threading.Lock()


class BackboneSpec(NamedTuple):
    name: str  # on the hub, or of its folder
    sha256: str  # of its weights
    is_on_hub: bool
    side: int  # that images are resized to
    features: int


def describe_backbone(source: str, side: int = 0) -> BackboneSpec:
    """`source` is as the setting `backbone`. A `side` of 0 is the network's own, up to 224."""
    folder, is_on_hub = weights.locate(source), not Path(source).is_absolute()
    with blaming(f"backbone: cannot use {source}"):
        own_side = _config(folder).get("input_size", [LARGEST_USUAL_SIDE])[-1]
        side = side or min(own_side, LARGEST_USUAL_SIDE)
        name = source if is_on_hub else folder.name
        spec = BackboneSpec(name, weights.digest_of(folder), is_on_hub, side, MOST_FEATURES)
        # The cache keeps this trial too, so a run that finds all its images loads no network.
        count = Backbone(spec, None).of_network(np.zeros((1, side, side, 3), np.uint8)).shape[1]
    return spec._replace(features=count)


class Backbone(FeatureStage):
    """The features of `filters`, if there are any, and then the network's. That is loaded only
    once an image is not in the cache, and is no part of this module's tensors."""

    def __init__(self, spec: BackboneSpec, filters: FilterBank | None) -> None:
        super().__init__(spec.features + (filters.count if filters else 0), torch.float32)
        self.spec, self.filters = spec, filters
        self.exported: nn.Module | None = None

    def hold_network(self) -> None:
        """Make the network a part of this module, so that it can be exported with it."""
        self.exported = self._network(torch.float32)

    def least_spread(self) -> float:
        return _LEAST_SPREAD

    def passes(self, images: Tensor) -> tuple[Tensor, ...]:
        return images.split(_IMAGES_PER_PASS)

    def measure(self, images: Tensor) -> Tensor:
        if self.exported:
            of_network = _mean_of_views(self.exported(_as_pictures(images)), images.shape[0])
        else:
            of_network = self.centre.new_tensor(self.of_network(images.numpy(force=True)))
        of_network = _evenly_spaced(of_network, self.spec.features)
        if not self.filters:
            return of_network
        passes = (images,) if self.exported else self.filters.passes(images)
        of_filters = torch.cat([self.filters.measure(batch) for batch in passes])
        return torch.cat([of_filters, of_network], dim=1)

    def of_network(self, images: np.ndarray) -> np.ndarray:
        device = self.centre.device
        kind = _fastest_type(device)

        @torch.no_grad()
        def compute(new: np.ndarray) -> np.ndarray:
            if not len(new):
                return np.zeros((0, self.spec.features), np.float32)
            # One at a time costs a CPU nothing, and then no image's rounding depends on another.
            size, network = 1 if device.type == "cpu" else len(new), self._network(kind)
            batches = torch.tensor(new, device=device).split(size)
            views = torch.cat([network(_as_pictures(batch)) for batch in batches])
            return _mean_of_views(views, len(new)).numpy(force=True)

        about = f"{self.spec.sha256} {self.spec.side} {kind} {device.type} {_PREPROCESSING}"
        return cached(compute, images, about)

    def _network(self, kind: torch.dtype) -> "_Pooled":
        name, sha256, is_on_hub, side, _ = self.spec
        return _network(
            weights.find(name, sha256, is_on_hub), sha256, side, self.centre.device, kind
        )


class _Pooled(nn.Module):
    """From pictures on [0, 1] to, at each of several depths, the mean over the image, and the class
    token or else the standard deviation."""

    def __init__(self, network: Any, side: int, kind: torch.dtype) -> None:
        super().__init__()
        self.network, self.side, self.kind = network.to(kind), side, kind
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(network.pretrained_cfg[name]).view(-1, 1, 1))
        self.depths = sorted({ceil(share * len(network.feature_info)) - 1 for share in _DEPTHS})
        self.has_token = bool(getattr(network, "num_prefix_tokens", 0))
        self.eval().requires_grad_(False)

    def forward(self, pictures: Tensor) -> Tensor:
        x = resized(pictures, (self.side, self.side))
        x = ((x - self.get_buffer("mean")) / self.get_buffer("std")).to(self.kind)
        options = {"return_prefix_tokens": True} if self.has_token else {}
        found = self.network.forward_intermediates(
            x, indices=self.depths, norm=True, intermediates_only=True, **options
        )

        parts = []
        for level in found:
            maps = (level[0] if self.has_token else level).float().flatten(2)
            parts += [
                maps.mean(2),
                level[1][:, 0].float() if self.has_token else maps.std(2, correction=0),
            ]
        return _evenly_spaced(torch.cat(parts, dim=1), MOST_FEATURES)


def _evenly_spaced(features: Tensor, most: int) -> Tensor:
    count = features.shape[1]
    if count <= most:
        return features
    return features[:, torch.arange(most, device=features.device) * count // most]


def _as_pictures(images: Tensor) -> Tensor:
    """Channels first and in colour. A volume gives three: seen along each axis, its mean, its
    maximum and its central slice."""
    x = images / 255
    if x.ndim == 4:
        x = x.permute(0, 3, 1, 2)
        return x[:, :3] if x.shape[1] > 2 else x[:, :1].expand(-1, 3, -1, -1)
    x, side = x[..., 0], max(x.shape[1:4])
    views = [
        resized(
            torch.stack([x.mean(axis), x.amax(axis), x.select(axis, x.shape[axis] // 2)], 1),
            (side, side),
        )
        for axis in (1, 2, 3)
    ]
    return torch.stack(views, dim=1).flatten(0, 1)


def _mean_of_views(features: Tensor, examples: int) -> Tensor:
    return features.unflatten(0, (examples, -1)).mean(1)


def _fastest_type(device: torch.device) -> torch.dtype:
    """16 bits halve the time on a CPU that has instructions for them, and multiply it on others."""
    has_bfloat16 = device.type == "cpu" and torch.cpu.get_capabilities().get("avx512_bf16")
    return torch.bfloat16 if has_bfloat16 else torch.float32


def _network(
    folder: Path, sha256: str, side: int, device: torch.device, kind: torch.dtype
) -> _Pooled:
    with _loading:
        return _loaded(folder, sha256, side, device, kind)


@lru_cache(maxsize=4)
def _loaded(
    folder: Path, sha256: str, side: int, device: torch.device, kind: torch.dtype
) -> _Pooled:
    import timm

    size = {"img_size": side} if _config(folder).get("fixed_input_size") else {}
    with GlobalDraws(generator(0, "backbone"), torch.device("cpu")).seeded():
        network = timm.create_model(f"local-dir:{folder}", pretrained=True, num_classes=0, **size)  # type: ignore[arg-type]
    if not hasattr(network, "forward_intermediates"):
        raise RunError("timm gives no access to the depths of that architecture")
    if device.type == "cpu":
        _suit_to_cpu(network, kind)
    return _Pooled(network, side, kind).to(device)


def _suit_to_cpu(network: nn.Module, kind: torch.dtype) -> None:
    """Each change saves up to a fifth, of a convnet's time or of a transformer's."""
    network.to(memory_format=torch.channels_last)
    if kind == torch.bfloat16 and not torch.cpu.get_capabilities().get("amx_bf16"):
        for module in network.modules():
            if hasattr(module, "fused_attn"):  # which is then the slower
                module.fused_attn = False  # type: ignore[assignment]


def _config(folder: Path) -> dict[str, Any]:
    config = json.loads((folder / weights.CONFIG).read_bytes())
    return config.get("pretrained_cfg", config)
