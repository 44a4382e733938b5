"""How a model does on held-out rows that the server never sees, as sums."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import torch
from scipy.special import log_softmax
from torch import Tensor

from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import SumQuery, Sums, check_counts, check_not_negative
from fedkanecoc.federation.shard import Shard
from fedkanecoc.metrics import confusion
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Content
from fedkanecoc.tallies import NEGATIVES_PLACED, POSITIVES_PLACED, tally

TEMPERATURES = 2 ** np.linspace(-5, 5, 81)
# The edges of the bins of confidence, which lie closer towards 1.
CONFIDENCES = 1 - np.append(np.geomspace(1, 1e-9, 400), 0)
DISTANCES = np.r_[0, np.geomspace(0.01, 1e4, 1000), np.inf]  # likewise, from the training rows
_BLOCKS = 32


@dataclass(frozen=True)
class EvaluationSums(Sums):
    confusion: Tensor
    losses: Tensor  # as `temperature_losses` gives them
    confidences: Tensor  # a histogram
    distances: Tensor  # a histogram; empty until the model knows its training rows
    unfamiliar: Tensor
    tallies: Tensor  # of blocks of patients, for intervals; without the sums for an AUC

    def check(self) -> None:
        check_not_negative(self.losses)
        check_not_negative(self.tallies)
        for counts in (self.confusion, self.confidences, self.distances, self.unfamiliar):
            check_counts(counts)


@dataclass(frozen=True)
class Evaluate(SumQuery[EvaluationSums]):
    reply_type = EvaluationSums
    needs_weights = True

    split: Literal["val", "test"]

    def content(self, model: Model) -> Content:
        return "counts"

    def rows_of(self, client: Client) -> Shard:
        return client.held_out[self.split]

    def sum_rows(self, rows: Shard, model: Model) -> EvaluationSums:
        reading = rows.read(model)
        scores = model.head.class_scores(reading.logits)
        tallies = tally(rows.labels, scores, rows.groups, _BLOCKS)
        tallies[:, [POSITIVES_PLACED, NEGATIVES_PLACED]] = 0
        sums = (
            confusion(rows.labels, scores.argmax(axis=1), scores.shape[1]),
            temperature_losses(scores, rows.labels),
            np.histogram(model.beliefs(reading).max(axis=1), CONFIDENCES)[0],
            distance_counts(model, rows) if model.familiarity else np.zeros(0),
            reading.unfamiliar.sum(keepdims=True),
            tallies,
        )
        return EvaluationSums(*(torch.from_numpy(array).double() for array in sums))


def temperature_losses(scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Temperatures x 2: the negative log-likelihood of the labels, and that of each row's
    likeliest wrong class."""
    rows = np.arange(len(labels))
    wrong = np.where(labels[:, None] == np.arange(scores.shape[1]), -np.inf, scores).argmax(axis=1)
    losses = (-log_softmax(scores / temperature, axis=1) for temperature in TEMPERATURES)
    return np.array([[each[rows, labels].sum(), each[rows, wrong].sum()] for each in losses])


def distance_counts(model: Model, rows: Shard) -> np.ndarray:
    distances = model.distances(rows.all_examples(), rows.inputs(model))
    return np.histogram(distances, DISTANCES)[0]
