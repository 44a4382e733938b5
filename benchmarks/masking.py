"""`python -m benchmarks.masking [CASE ...]`: one sum under our masks, and under Flower's SecAgg+.

Both get the same vectors, worker threads, neighbours and threshold. Flower exchanges keys for every
sum, so its one time stands beside both our first sum and a later one.
"""

import statistics
import sys
import time
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from benchmarks.baselines import secagg_plus
from benchmarks.measure import show, show_ratio
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.federation.query import SumQuery, Sums
from fedkanecoc.federation.shard import Shard
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.privacy.ring import KEY_BYTES, Ring, reach_for
from simulations.configuration import resolve
from simulations.resources import usable_cores

# Clients, and the numbers of each: those of the default model's update, or of a Gram matrix.
CASES = {"update": (10, 71_680), "clients": (100, 71_680), "gram": (10, 5_500_000)}

_REPEATS = 5
_SECONDS_PER_CASE = 60  # no repeat starts that would end later
_ERROR_PER_CLIENT = 2.0**-21  # half a step of our fixed point


@dataclass(frozen=True)
class Vector(Sums):
    values: Tensor


@dataclass(frozen=True)
class OwnVector(SumQuery[Vector]):
    reply_type = Vector

    length: int

    def run(self, client: Client, model: Model) -> Vector:
        return Vector(**client.store.in_memory["vector"])

    def no_summands(self, model: Model) -> Vector:
        return Vector(torch.zeros(self.length))


def compare(clients: int, length: int, workers: int) -> None:
    vectors, ring = _vectors(clients, length), _ring(clients)
    times: list[tuple[float, ...]] = []
    while len(times) < _REPEATS and sum(map(sum, times)) + _longest(times) <= _SECONDS_PER_CASE:
        times.append((_flower_seconds(vectors, workers), *_our_seconds(vectors, workers)))

    baseline, first, later = map(statistics.median, zip(*times, strict=True))
    terms = f"{ring.circle_size} shares, threshold {ring.threshold}, {workers} threads"
    show(f"{clients} clients x {length:,} numbers", f"{terms}; median of {len(times)}")
    show_ratio("  a first sum, with key exchange", baseline, first)
    show_ratio("  a later sum", baseline, later)


def _warm_up(workers: int) -> None:
    """So that neither is timed while it imports or compiles."""
    vectors = _vectors(5, 100)
    _flower_seconds(vectors, workers)
    _our_seconds(vectors, workers)


def _flower_seconds(vectors: np.ndarray, workers: int) -> float:
    ring = _ring(len(vectors))
    seconds, mean = secagg_plus.secure_mean(vectors, ring.circle_size, ring.threshold, workers)
    _check(mean, vectors.mean(axis=0, dtype=np.float64), secagg_plus.MEAN_ERROR)
    return seconds


def _our_seconds(vectors: np.ndarray, workers: int) -> list[float]:
    """Of the first sum of new clients, and of their second."""
    model = Classifier(ModelSpec((1, 1, 1), ("a", "b"), None), np.random.default_rng(0))
    clients = [Client(number, Shard.empty(model.spec)) for number in range(len(vectors))]
    for client, vector in zip(clients, vectors, strict=True):
        client.store.in_memory["vector"] = {"values": torch.from_numpy(vector)}

    expected, seconds = vectors.sum(axis=0, dtype=np.float64), []
    with InProcessFederation(clients, Conditions(workers)) as plain:
        federation = MaskedFederation(plain)
        for _ in range(2):
            started = time.perf_counter()
            total = federation.total(OwnVector(vectors.shape[1]), model)
            seconds.append(time.perf_counter() - started)
            _check(total.values.numpy(), expected, len(clients) * _ERROR_PER_CLIENT)
    return seconds


def _vectors(clients: int, length: int) -> np.ndarray:
    largest = secagg_plus.LARGEST
    return np.random.default_rng(0).uniform(-largest, largest, (clients, length)).astype(np.float32)


def _ring(clients: int) -> Ring:
    """Of the shape that `MaskedFederation` chooses when no client is expected to be lost."""
    keys = tuple(place.to_bytes(KEY_BYTES) for place in range(clients))
    return Ring(keys, reach_for(clients, lost=0))


def _longest(times: list[tuple[float, ...]]) -> float:
    return max(map(sum, times), default=0)


def _check(result: np.ndarray, expected: np.ndarray, allowed: float) -> None:
    np.testing.assert_allclose(result, expected, rtol=0, atol=allowed)


if __name__ == "__main__":
    if not set(names := sys.argv[1:] or CASES) <= set(CASES):
        sys.exit(f"Choose from: {', '.join(CASES)}.")
    cores = usable_cores(resolve({}))
    show("", f"{'SecAgg+':>11} {'fedkanecoc':>11} {'ratio':>8}")
    with standard_torch():
        _warm_up(cores)
        for name in names:
            compare(*CASES[name], cores)
