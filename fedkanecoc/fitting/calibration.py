"""Making a model's confidence mean what it says, on held-out rows."""

from dataclasses import replace

import numpy as np

from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading
from fedkanecoc.queries.evaluation import TEMPERATURES, temperature_losses


def calibrate(model: Model, reading: Reading, labels: np.ndarray) -> None:
    """Set the temperature that makes these labels likeliest (Guo et al. 2017), and keep the
    percentiles of the confidence, to choose a threshold for referral from."""
    losses = temperature_losses(model.head.class_scores(reading.logits), labels)
    model.spec = replace(model.spec, temperature=best_temperature(losses, len(labels)))
    confidence = model.beliefs(reading).max(axis=1)
    percentiles = np.percentile(confidence, range(101)).tolist()
    model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles))


def best_temperature(losses: np.ndarray, rows: float) -> float:
    """Minimise the negative log-likelihood with one made-up error added, so that a small split
    without errors does not drive the temperature to 0."""
    return float(TEMPERATURES[(losses @ [1, 1 / (rows + 1)]).argmin()])
