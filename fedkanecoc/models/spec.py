"""Everything about a model but its weights. The server fixes it for all clients."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from typing import Any, NamedTuple, Self

from fedkanecoc.features.backbone import BackboneSpec
from fedkanecoc.schema import Schema


class ModuleSpec(NamedTuple):
    """A torch module in a model."""

    name: str  # of a built-in architecture, or `FILE.py:FUNCTION` without the folder
    seed: int = 0  # of its starting weights
    options: tuple[tuple[str, Any], ...] = ()  # keyword arguments of its function
    stem_width: int = 0  # its outputs, if a bit bank reads them; 0 if it gives the logits itself
    untrained_digest: str = ""  # see `ModuleModel.untrained_digest`


@dataclass(frozen=True)
class ModelSpec(Schema):
    codebook: (
        tuple[tuple[int, ...], ...] | None
    )  # None for the softmax head; findings have a bit each
    decoding: str = "soft"
    kan: str = "bspline"
    hidden: tuple[int, ...] = (5,)
    grid: int = 5
    order: int = 3
    scale: bool = False
    centred: bool = False
    feature_count: int = 0  # of the filter bank; 0 for pixels and tables
    filter_side: int = 0  # to which the filter bank shrinks larger images; 0 if it does not
    backbone: BackboneSpec | None = None
    symmetric: bool = False  # whether flips and quarter turns are taken to keep the label
    refinements: int = 0  # how often the grid has been halved
    erased: tuple[int, ...] = ()  # bits that were never trained, and have no vote
    has_familiarity: bool = False  # whether it knows what its training rows look like
    usual_distance: float = 1  # from those: the median of the validation rows
    colours: tuple[tuple[float, float], ...] = ()  # their channels' means and standard deviations
    temperature: float = 1
    confidence_percentiles: tuple[float, ...] = ()  # on the validation split
    module: ModuleSpec | None = None
    class_weights: tuple[float, ...] = ()  # of a row of each class, in the closed form
    penalties: tuple[float, ...] = ()  # of the closed form: on slopes, and on bends
    finding_calibration: tuple[tuple[float, float], ...] = ()  # each logit's factor and offset

    def to_json(self) -> str:
        values = json.loads(super().to_json())
        if not self.module:
            del values["module"]
        return json.dumps(values)

    @classmethod
    def from_json(cls, text: str) -> Self:
        spec = super().from_json(text)
        backbone = BackboneSpec(*spec.backbone) if spec.backbone else None
        return replace(
            spec, module=ModuleSpec(*spec.module) if spec.module else None, backbone=backbone
        )

    @property
    def schema(self) -> Schema:
        return Schema(**self.fields())

    @property
    def inputs(self) -> int:
        of_backbone = self.backbone.features if self.backbone else 0
        return len(self.column_inputs) or self.feature_count + of_backbone or prod(self.shape)

    @property
    def reads_pixels(self) -> bool:
        return not (self.columns or self.feature_count or self.backbone)

    @property
    def logits(self) -> int:
        return len(self.codebook[0] if self.codebook else self.class_names)

    @property
    def networks(self) -> int:
        """The KANs in its bit bank, if it has one."""
        return len(self.codebook[0]) if self.codebook else 1

    @property
    def blocks(self) -> int:
        """The parts of the model that are averaged separately."""
        return 1 if self.module else self.networks

    def select(self, bits: Sequence[int]) -> "ModelSpec":
        """The spec of a model with only these bits."""
        codebook = self.codebook and tuple(tuple(row[b] for b in bits) for row in self.codebook)
        erased = tuple(place for place, bit in enumerate(bits) if bit in self.erased)
        return replace(self, codebook=codebook, erased=erased)

    @cached_property
    def fingerprint(self) -> str:
        """Weights can be averaged only between models that agree on this."""
        return hashlib.sha256(self.to_json().encode()).hexdigest()
