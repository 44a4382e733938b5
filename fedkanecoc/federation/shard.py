"""The labelled rows that one client holds."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.data.distortions import jittered
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading
from fedkanecoc.schema import Schema

_BYTES_PER_PIECE = 2**22


class Shard:
    """Some rows of a split. It copies few of their examples at a time.

    Args:
        examples: 8-bit images as rows x height x width x channels, or a table's float64 rows.
        labels: Their class numbers.
        rows: The numbers of the rows that belong to the shard. By default, all.
        groups: A number for each example, which a patient's share. By default, its own.
    """

    def __init__(
        self,
        examples: np.ndarray,
        labels: np.ndarray,
        rows: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        self._examples, self._rows = examples, np.arange(len(labels)) if rows is None else rows
        self.labels = labels[self._rows]
        self.groups = self._rows if groups is None else groups[self._rows]
        self._kept: dict[tuple[bytes, torch.device], Tensor] = {}

    @classmethod
    def empty(cls, schema: Schema) -> "Shard":
        kind = np.float64 if schema.columns else np.uint8
        return cls(np.zeros((0, *schema.shape), kind), np.zeros(0, np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    def class_counts(self, schema: Schema) -> np.ndarray:
        return np.bincount(self.labels, minlength=len(schema.class_names))

    def passes(self, stage: FeatureStage) -> Iterator[Tensor]:
        """The examples, in pieces of the size that this stage measures at a time."""
        for examples in self.examples(stage.centre.device):
            yield from stage.passes(examples)

    def examples(self, device: torch.device) -> Iterator[Tensor]:
        pieces = len(self._rows) * self._examples[:1].nbytes // _BYTES_PER_PIECE + 1
        for rows in np.array_split(self._rows, pieces):
            yield torch.as_tensor(self._examples[rows], device=device)

    def all_examples(self) -> np.ndarray:
        is_whole = np.array_equal(self._rows, np.arange(len(self._examples)))
        return self._examples if is_whole else self._examples[self._rows]

    def inputs(self, model: Model) -> Tensor:
        """What the model's network reads, on its device. They are kept until the features change,
        except for pixels on a CPU, which would only be a second copy."""
        features, device = model.features, model.device
        if not features and device.type == "cpu":
            return torch.from_numpy(self._examples[self._rows]).flatten(1)
        key = (features.fingerprint() if features else b"", device)
        if key not in self._kept:
            pieces = [model.prepare(examples) for examples in self.examples(device)]
            self._kept = {key: torch.cat(pieces)}
        return self._kept[key]

    def jittered_inputs(self, model: Model, copy: int) -> Tensor:
        """Of one copy of each image, as another lab might have taken it."""
        pieces = (jittered(images, copy) for images in self.examples(model.device))
        return torch.cat([model.prepare(images) for images in pieces])

    def read(self, model: Model) -> Reading:
        """As `model.read`, from the inputs that are kept."""
        examples, inputs = self.all_examples(), self.inputs(model)
        unfamiliar = model.distances(examples, inputs) > model.distance_limit
        return Reading(examples, model.logits_of(inputs), unfamiliar, doubtful=unfamiliar)
