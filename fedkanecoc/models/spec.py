"""Everything about a model but its weights. The server fixes it for all clients."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from math import prod

from fedkanecoc.schema import Schema


@dataclass(frozen=True)
class ModelSpec(Schema):
    codebook: tuple[tuple[int, ...], ...] | None  # None for the softmax head
    decoding: str = "soft"
    kan: str = "bspline"
    hidden: tuple[int, ...] = (5,)
    grid: int = 5
    order: int = 3
    scale: bool = False
    centred: bool = False
    feature_count: int = 0  # of the filter bank; 0 for pixels and tables
    symmetric: bool = False  # whether flips and quarter turns are taken to keep the label
    refinements: int = 0  # how often the grid has been halved
    erased: tuple[int, ...] = ()  # bits that were never trained, and have no vote
    has_familiarity: bool = False  # whether it knows what its training rows look like
    temperature: float = 1
    confidence_percentiles: tuple[float, ...] = ()  # on the validation split

    @property
    def schema(self) -> Schema:
        return Schema(**{field.name: getattr(self, field.name) for field in fields(Schema)})

    @property
    def inputs(self) -> int:
        return self.feature_count or prod(self.shape)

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

    @cached_property
    def fingerprint(self) -> str:
        """Weights can be averaged only between models that agree on this."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()
