"""Answering a fit's questions from rows that are all in one place."""

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.fitting.shard import Shard
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.hardware import threads
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.questions import QUESTIONS, zero_sums

_PIECE = 2048  # rows; fixed, because a size that followed the cores would change the rounding


class PooledRows:
    def __init__(self, examples: np.ndarray, labels: np.ndarray, workers: int) -> None:
        self.examples, self.workers = examples, workers
        pieces = np.split(np.arange(len(labels)), range(_PIECE, len(labels), _PIECE))
        self.pieces = [Shard(examples, labels, rows) for rows in pieces]

    def ask(self, question: str, model: Classifier, given: Sums) -> Sums:
        total = zero_sums(question, model, given)
        with threads(self.workers) as pool:
            # A few at a time, since the sums of a piece may be far larger than its rows.
            for start in range(0, len(self.pieces), self.workers):
                pieces = self.pieces[start : start + self.workers]
                for sums in pool.map(lambda rows: QUESTIONS[question](model, rows, given), pieces):
                    for name, tensor in sums.items():
                        total[name] += tensor.cpu()
        return total

    def inputs(self, model: Classifier) -> Tensor:
        if not model.features:
            return torch.as_tensor(self.examples, device=model.device)
        with threads(self.workers) as pool:
            return torch.cat(list(pool.map(lambda rows: rows.inputs(model), self.pieces)))
