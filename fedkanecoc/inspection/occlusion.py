"""What a model looks at, found by hiding one region at a time behind the mean example.

A region is a square of an image, or a column of a table. This asks only the model's outputs, so
it holds for every kind of layer and through the filter bank.
"""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from fedkanecoc.models.model import Model
from fedkanecoc.schema import Schema

_SQUARES_ACROSS, _HIDDEN_SHARE = 7, 0.2


class Faithfulness(NamedTuple):
    """Accuracy as it is, and with a fifth of the regions hidden."""

    whole: float
    by_own_map: float
    by_class_map: float
    at_random: float


class Occlusion:
    def __init__(self, model: Model, background: np.ndarray) -> None:
        self.model, mean = model, background.mean(axis=0)
        if model.spec.columns:
            self.cover, self.regions = _usual_row(background, model.spec), np.arange(len(mean))
        else:
            down, across = (np.arange(n) * min(n, _SQUARES_ACROSS) // n for n in mean.shape[:2])
            self.cover = mean.round().astype(np.uint8)
            self.regions = (down[:, None] * (across[-1] + 1) + across)[..., None]
        self.count = self.regions.max() + 1

    def logits(self, example: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As they are, and regions x logits with each region hidden."""
        hidden = np.eye(self.count + 1, self.count, -1, bool)
        logits = self._logits(self._hide(example, hidden))
        return logits[0], logits[1:]

    def support(self, example: np.ndarray, label: int) -> np.ndarray:
        """Per region, how far the log-odds of that class fall without it."""
        scores = self.model.head.class_scores(np.vstack(self.logits(example)))
        odds = scores[:, label] - logsumexp(np.delete(scores, label, axis=1), axis=1)
        return (odds[0] - odds[1:]) / self.model.spec.temperature

    def class_maps(self, examples: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """Classes x regions: the mean support among a class's own examples."""
        maps = np.zeros((len(self.model.spec.class_names), self.count))
        for example, label in zip(examples, labels, strict=True):
            maps[label] += self.support(example, label) / np.sum(labels == label)
        return maps

    def faithfulness(
        self, examples: np.ndarray, labels: np.ndarray, maps: np.ndarray, rng: np.random.Generator
    ) -> Faithfulness:
        """On other examples than those behind `maps`. The maps are those of the class that the
        model predicts, so the labels only score."""
        predicted = self._predict(examples)
        own = np.array([self.support(*pair) for pair in zip(examples, predicted, strict=True)])

        def accuracy(merit: np.ndarray) -> float:
            hidden = (-merit).argsort().argsort() < max(1, round(_HIDDEN_SHARE * self.count))
            said = self._predict(self._hide(examples, hidden))
            return float(np.mean(said == labels))

        by_chance = float(np.mean([accuracy(rng.random(own.shape)) for _ in range(5)]))
        whole = float(np.mean(predicted == labels))
        return Faithfulness(whole, accuracy(own), accuracy(maps[predicted]), by_chance)

    def _logits(self, examples: np.ndarray) -> np.ndarray:
        return self.model.read(examples[:, None]).logits

    def _predict(self, examples: np.ndarray) -> np.ndarray:
        return self.model.head.class_scores(self._logits(examples)).argmax(axis=1)

    def _hide(self, examples: np.ndarray, hidden: np.ndarray) -> np.ndarray:
        return np.where(hidden[:, self.regions], self.cover, examples)


def _usual_row(rows: np.ndarray, schema: Schema) -> np.ndarray:
    """Each column's median, or its commonest category."""
    usual = np.full(rows.shape[1], np.nan)
    for place, column in enumerate(schema.types):
        values = rows[~np.isnan(rows[:, place]), place]
        if len(values):
            distinct, counts = np.unique(values, return_counts=True)
            usual[place] = (
                distinct[counts.argmax()] if column.kind == "category" else np.median(values)
            )
    return usual
