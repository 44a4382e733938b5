"""Rows that are all in one place, as a federation. So one fit serves both kinds of training."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.query import Request, Sums
from fedkanecoc.federation.shard import Shard
from fedkanecoc.hardware import threads
from fedkanecoc.models.model import Model

_PIECE = 2048  # rows; fixed, because a size that followed the cores would change the rounding


class PooledRows(Federation):
    """Its clients are pieces of the rows, which `workers` threads share."""

    def __init__(self, examples: np.ndarray, labels: np.ndarray, workers: int = 1) -> None:
        self.examples, self.labels, self.workers = examples, labels, workers
        pieces = np.split(np.arange(len(labels)), range(_PIECE, len(labels), _PIECE))
        self.pieces = [Shard(examples, labels, rows) for rows in pieces]
        self.size = len(pieces)

    def each(
        self,
        requests: Mapping[int, Request],
        server_round: int = 0,
        shaped_like: Sums | None = None,
    ) -> Iterator[tuple[int, Any]]:
        def answer(piece: int) -> tuple[int, Any]:
            query, model = requests[piece]
            return piece, query.run(Client(piece, self.pieces[piece]), model)

        pieces = list(requests)
        with threads(self.workers) as pool:
            # A few at a time, since the sums of a piece may be far larger than its rows.
            for start in range(0, len(pieces), self.workers):
                yield from pool.map(answer, pieces[start : start + self.workers])

    def inputs(self, model: Model) -> Tensor:
        """What the model's network reads, of all rows."""
        if not model.features:
            return torch.as_tensor(np.asarray(self.examples), device=model.device)
        with threads(self.workers) as pool:
            return torch.cat(list(pool.map(lambda rows: rows.inputs(model), self.pieces)))
