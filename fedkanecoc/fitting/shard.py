"""Rows that are read again and again."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.models.classifier import Classifier

_BYTES_PER_PIECE = 2**22


class Shard:
    """Some `rows` of a split. It copies few of their images at a time."""

    def __init__(
        self, images: np.ndarray, labels: np.ndarray, rows: np.ndarray | None = None
    ) -> None:
        self._images, self._rows = images, np.arange(len(labels)) if rows is None else rows
        self.labels = labels[self._rows]
        self._kept: dict[tuple[bytes, torch.device], Tensor] = {}

    def images(self, device: torch.device) -> Iterator[Tensor]:
        pieces = len(self._rows) * self._images[:1].nbytes // _BYTES_PER_PIECE + 1
        for rows in np.array_split(self._rows, pieces):
            yield torch.as_tensor(self._images[rows], device=device)

    def inputs(self, model: Classifier) -> Tensor:
        """What the model's bank reads, on its device. They are kept until the filters change,
        except for pixels on a CPU, which would only be a second copy."""
        filters, device = model.filters, model.device
        if not filters and device.type == "cpu":
            return torch.from_numpy(self._images[self._rows]).flatten(1)
        key = (filters.fingerprint() if filters else b"", device)
        if key not in self._kept:
            pieces = [model.inputs(images) for images in self.images(device)]
            self._kept = {key: torch.cat(pieces)}
        return self._kept[key]
