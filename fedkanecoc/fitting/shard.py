"""Rows that are read again and again."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.readings import Reading

_BYTES_PER_PIECE = 2**22


class Shard:
    """Some `rows` of a split, ascending. It copies few of their examples at a time."""

    def __init__(
        self, examples: np.ndarray, labels: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        self._examples, self._rows = examples, np.arange(len(labels)) if rows is None else rows
        self.labels = labels[self._rows]
        self._kept: dict[tuple[bytes, torch.device], Tensor] = {}

    def examples(self, device: torch.device) -> Iterator[Tensor]:
        pieces = len(self._rows) * self._examples[:1].nbytes // _BYTES_PER_PIECE + 1
        for rows in np.array_split(self._rows, pieces):
            yield torch.as_tensor(self._examples[rows], device=device)

    def all_examples(self) -> np.ndarray:
        is_whole = len(self._rows) == len(self._examples)
        return self._examples if is_whole else self._examples[self._rows]

    def inputs(self, model: Classifier) -> Tensor:
        """What the model's bank reads, on its device. They are kept until the features change,
        except for pixels on a CPU, which would only be a second copy."""
        features, device = model.features, model.device
        if not features and device.type == "cpu":
            return torch.from_numpy(self._examples[self._rows]).flatten(1)
        key = (features.fingerprint() if features else b"", device)
        if key not in self._kept:
            pieces = [model.inputs(examples) for examples in self.examples(device)]
            self._kept = {key: torch.cat(pieces)}
        return self._kept[key]

    def read(self, model: Classifier) -> Reading:
        """As `model.read`, from the inputs that are kept."""
        examples, inputs = self.all_examples(), self.inputs(model)
        unfamiliar = model.distances(examples, inputs) > model.distance_limit
        return Reading(examples, model.bank_logits(inputs), unfamiliar, doubtful=unfamiliar)
