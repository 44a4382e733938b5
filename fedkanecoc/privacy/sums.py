"""The only questions that a private client answers.

Each has a sensitivity: the most that its answer can move, in Euclidean length, when one record is
replaced, added or removed. That holds whatever model and `given` the server sends.
"""

import os
from collections.abc import Callable, Iterator
from math import sqrt
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features.maps import local_maps
from fedkanecoc.fitting.design import Design
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.fitting.sums import Sums, histogram, passes
from fedkanecoc.models.classifier import Classifier

VARIANCE = "variance"  # of the noise on each number; it depends on no record
CLIP = 2  # in units of `given["spread"]`

_DRAWS = 4  # several to a sample, against attacks on floating point (Holohan and Braghin 2021)


class Question(NamedTuple):
    answer: Callable[[Classifier, Shard, Sums], Sums]
    sensitivity: Callable[[Sums], float]  # from `given`


def counts(model: Classifier, shard: Shard, given: Sums) -> Sums:
    held = np.bincount(shard.labels, minlength=len(model.spec.class_names))
    return {"counts": torch.from_numpy(held).double()}


def column_counts(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """A record is in one bin of each column's histogram, wherever the edges lie."""
    if given["edges"].ndim != 2:
        raise ValueError("the edges should be columns x edges")
    return {"column_counts": histogram(model, shard, given)["histogram"]}


def map_offsets(model: Classifier, shard: Shard, given: Sums) -> Sums:
    assert model.features
    maps = (local_maps(images, model.spec.symmetric) for images in passes(model.features, shard))
    return _offsets(maps, given)


def feature_offsets(model: Classifier, shard: Shard, given: Sums) -> Sums:
    stage = model.features
    assert stage
    return _offsets((stage.measure(batch).unsqueeze(2) for batch in passes(stage, shard)), given)


def directions(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """The Gram matrix of rows of length 1."""
    return {"directions": torch.as_tensor(sum(x.T @ x for x, _ in _unit_rows(model, shard, given)))}


def class_directions(model: Classifier, shard: Shard, given: Sums) -> Sums:
    indicators = torch.eye(len(model.spec.class_names), dtype=torch.float64)
    sums = (indicators[labels].T @ x for x, labels in _unit_rows(model, shard, given))
    return {"class_directions": torch.as_tensor(sum(sums))}


def noisy(sums: Sums, deviation: float) -> Sums:
    """The noise comes from the operating system, and from no seed."""
    answer = {VARIANCE: torch.tensor([deviation**2], dtype=torch.float64)}
    for name, tensor in sums.items():
        bits = np.frombuffer(os.urandom(8 * _DRAWS * tensor.numel()), np.uint64) >> np.uint64(12)
        draws = torch.special.ndtri(torch.from_numpy((bits + 0.5) / 2**52))
        noise = draws.view(_DRAWS, *tensor.shape).sum(0) * (deviation / sqrt(_DRAWS))
        answer[name] = (tensor + noise).float()
    return answer


def _offsets(batches: Iterator[Tensor], given: Sums) -> Sums:
    """From rows x quantities x places: each row's mean offset from the centre, and mean distance.
    Such a pair lies in a triangle whose longest side is 2."""
    centre, spread = (given[name].cpu().unsqueeze(1) for name in ("centre", "spread"))
    rows, total = 0, torch.zeros(2, len(centre), dtype=torch.float64)
    for batch in batches:
        z = ((batch.cpu().double() - centre) / (spread * CLIP)).nan_to_num().clamp(-1, 1)
        total += torch.stack([z, z.abs()]).mean(3).sum(1)
        rows += len(batch)
    return {"offsets": total, "rows": torch.tensor([rows], dtype=torch.float64)}


def _unit_rows(model: Classifier, shard: Shard, given: Sums) -> Iterator[tuple[Tensor, Tensor]]:
    design, whitening = Design(model, smoothest=True), given["whitening"].cpu().double()
    labels = torch.tensor(shard.labels)
    for batch, classes in zip(shard.inputs(model).split(1024), labels.split(1024), strict=True):
        rows = design.columns(batch).cpu() @ whitening
        yield functional.normalize(rows.nan_to_num().clamp(-1e100, 1e100), eps=1e-100), classes


def _of_offsets(given: Sums) -> float:
    return 2 * sqrt(len(given["centre"]))


PRIVATE_QUESTIONS = {
    answer.__name__: Question(answer, sensitivity)
    for answer, sensitivity in [
        (counts, lambda given: sqrt(2)),
        (column_counts, lambda given: sqrt(2 * len(given["edges"]))),
        (map_offsets, _of_offsets),
        (feature_offsets, _of_offsets),
        (directions, lambda given: sqrt(2)),
        (class_directions, lambda given: 2),
    ]
}
