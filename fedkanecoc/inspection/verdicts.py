"""What a model says about each example, and how sure it is."""

from typing import NamedTuple

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading


class Verdicts(NamedTuple):
    classes: np.ndarray
    confidence: np.ndarray  # the calibrated probability of that class
    margin: np.ndarray  # its lead over the runner-up in decoding, as log-odds before calibration
    unfamiliar: np.ndarray
    doubtful: np.ndarray

    def referred(self, threshold: float) -> np.ndarray:
        return (self.confidence < threshold) | self.doubtful


def verdicts(model: Model, reading: Reading) -> Verdicts:
    scores = model.head.class_scores(reading.logits)
    second, best = np.sort(scores, axis=1)[:, -2:].T
    confidence = model.beliefs(reading).max(axis=1)
    return Verdicts(
        scores.argmax(axis=1), confidence, best - second, reading.unfamiliar, reading.doubtful
    )


def referral_threshold(model: Model, share: float) -> float:
    """The confidence below which that share of the validation split fell."""
    if model.spec.is_multi_label:
        raise RunError("refer: it is for models that give one class.")
    if not (percentiles := model.spec.confidence_percentiles):
        raise RunError("refer: this model was not calibrated on a validation split.")
    return float(np.interp(share, np.linspace(0, 1, len(percentiles)), percentiles))
