"""A model's record on rows that the server never sees, as sums."""

import numpy as np
import torch

from fedkanecoc.fitting.calibration import temperature_losses
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.metrics import confusion
from fedkanecoc.models.classifier import Classifier, Weights

# The ends of the bins of confidence, which lie closer towards 1.
CONFIDENCES = 1 - np.append(np.geomspace(1, 1e-9, 400), 0)


def tally(model: Classifier, shard: Shard, weights: Weights) -> Weights:
    model.set_weights(weights)
    logits, labels = model.bank_logits(shard.inputs(model)), shard.labels
    scores = model.head.class_scores(logits)
    sums = {
        "confusion": confusion(labels, scores.argmax(axis=1), scores.shape[1]),
        "losses": temperature_losses(scores, labels),
        "confidences": np.histogram(model.probabilities(logits).max(axis=1), CONFIDENCES)[0],
    }
    return {name: torch.from_numpy(array).double() for name, array in sums.items()}
