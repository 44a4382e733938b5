"""A model's record on rows that the server never sees, as sums."""

import numpy as np
import torch

from fedkanecoc.fitting.calibration import temperature_losses
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.metrics import confusion
from fedkanecoc.models.classifier import Classifier, Weights

# The ends of the bins of confidence, which lie closer towards 1.
CONFIDENCES = 1 - np.append(np.geomspace(1, 1e-9, 400), 0)
DISTANCES = np.r_[0, np.geomspace(0.01, 1e4, 1000), np.inf]  # likewise, from the training rows


def tally(model: Classifier, shard: Shard, weights: Weights) -> Weights:
    model.set_weights(weights)
    reading, labels = shard.read(model), shard.labels
    scores = model.head.class_scores(reading.logits)
    sums = {
        "confusion": confusion(labels, scores.argmax(axis=1), scores.shape[1]),
        "losses": temperature_losses(scores, labels),
        "confidences": np.histogram(model.beliefs(reading).max(axis=1), CONFIDENCES)[0],
    }
    if model.familiarity:
        sums["distances"] = distance_counts(model, shard)
        sums["unfamiliar"] = reading.unfamiliar.sum(keepdims=True)
    return {name: torch.from_numpy(array).double() for name, array in sums.items()}


def distance_counts(model: Classifier, shard: Shard) -> np.ndarray:
    distances = model.distances(shard.all_examples(), shard.inputs(model))
    return np.histogram(distances, DISTANCES)[0]
