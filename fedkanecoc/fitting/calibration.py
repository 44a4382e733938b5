"""Making a model's confidence mean what it says, on held-out rows."""

from dataclasses import replace

import numpy as np
from scipy.special import log_softmax

from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.readings import Reading

TEMPERATURES = 2 ** np.linspace(-5, 5, 81)


def calibrate(model: Classifier, reading: Reading, labels: np.ndarray) -> None:
    """Sets the temperature that makes these labels likeliest (Guo et al. 2017), and keeps the
    percentiles of the confidence, to choose a threshold for referral from."""
    losses = temperature_losses(model.head.class_scores(reading.logits), labels)
    model.spec = replace(model.spec, temperature=best_temperature(losses, len(labels)))
    confidence = model.beliefs(reading).max(axis=1)
    percentiles = np.percentile(confidence, range(101)).tolist()
    model.spec = replace(model.spec, confidence_percentiles=tuple(percentiles))


def temperature_losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Per temperature, the summed surprise at the labels, and at the likeliest other classes."""
    rows = np.arange(len(labels))
    others = np.where(labels[:, None] == np.arange(scores.shape[1]), -np.inf, scores).argmax(axis=1)
    surprises = (-log_softmax(scores / temperature, axis=1) for temperature in TEMPERATURES)
    return np.array([[each[rows, labels].sum(), each[rows, others].sum()] for each in surprises])


def best_temperature(losses: np.ndarray, rows: float) -> float:
    """As if one more row had been wrong, or a few right ones would lead to certainty."""
    return float(TEMPERATURES[(losses @ [1, 1 / (rows + 1)]).argmin()])
