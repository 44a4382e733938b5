"""Everything about a model but its weights. The server fixes it for all clients."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any


@dataclass(frozen=True)
class ModelSpec:
    image_shape: tuple[int, ...]  # height, width, channels
    class_names: tuple[str, ...]
    codebook: tuple[tuple[int, ...], ...] | None  # None for the softmax head
    value_range: tuple[float, float] = (0, 255)  # the source's values that became 0 and 255
    decoding: str = "soft"
    kan: str = "bspline"
    hidden: tuple[int, ...] = (5,)
    grid: int = 5
    order: int = 3
    scale: bool = False
    centred: bool = False
    feature_count: int = 0  # of the filter bank; 0 for pixels
    symmetric: bool = False  # whether flips and quarter turns are taken to keep the label
    refinements: int = 0  # how often the grid has been halved
    erased: tuple[int, ...] = ()  # bits that were never trained, and have no vote

    @property
    def inputs(self) -> int:
        return self.feature_count or prod(self.image_shape)

    @property
    def networks(self) -> int:
        return len(self.codebook[0]) if self.codebook else 1

    def select(self, bits: Sequence[int]) -> "ModelSpec":
        """Of a model with only these bits."""
        if len(bits) == self.networks:
            return self
        codebook = self.codebook and tuple(tuple(row[b] for b in bits) for row in self.codebook)
        erased = tuple(place for place, bit in enumerate(bits) if bit in self.erased)
        return replace(self, codebook=codebook, erased=erased)

    def to_json(self) -> str:
        return json.dumps({name: getattr(self, name) for name in self.__dataclass_fields__})

    @classmethod
    def from_json(cls, text: str) -> "ModelSpec":
        return cls(**{name: _frozen(value) for name, value in json.loads(text).items()})

    @cached_property
    def fingerprint(self) -> str:
        """Weights can be averaged only between models that agree on this."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
