"""Rows that are read again and again."""

import numpy as np

from fedkanecoc.models.classifier import Classifier


class Shard:
    """Some `rows` of a split. Their features are worked out once for each filter bank."""

    def __init__(
        self, images: np.ndarray, labels: np.ndarray, rows: np.ndarray | slice = slice(None)
    ) -> None:
        self._images, self._rows, self.labels = images, rows, labels[rows]
        self._features: dict[bytes, np.ndarray] = {}

    @property
    def images(self) -> np.ndarray:
        return self._images[self._rows]

    def inputs(self, model: Classifier) -> np.ndarray:
        if not model.filters:
            return model.inputs(self.images)
        key = model.filters.fingerprint()
        if key not in self._features:
            self._features = {key: model.inputs(self.images)}
        return self._features[key]
