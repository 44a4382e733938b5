"""The labelled rows that one client holds."""

import copy
from collections.abc import Iterator, Sequence
from concurrent.futures import Executor

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.data.distortions import jittered
from fedkanecoc.data.on_disk import Examples, rows_per_piece
from fedkanecoc.data.splits import count_labels
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading
from fedkanecoc.schema import Schema

_ROWS_PER_PASS = 1024


class Shard:
    """Some rows of a split. It copies few of their examples at a time.

    Args:
        examples: 8-bit images as rows x height x width x channels, or a table's float64 rows.
        labels: Their class numbers, or rows x findings.
        rows: The numbers of the rows that belong to the shard. By default, all.
        groups: A number for each example, which a patient's share. By default, its own.
    """

    def __init__(
        self,
        examples: Examples,
        labels: np.ndarray,
        rows: np.ndarray | None = None,
        groups: np.ndarray | None = None,
    ) -> None:
        self._examples, self._rows = examples, np.arange(len(labels)) if rows is None else rows
        self.labels = labels[self._rows]
        self.groups = self._rows if groups is None else groups[self._rows]
        self._kept: dict[tuple[bytes, torch.device], Tensor] = {}
        self._measured: dict[tuple[bytes, torch.device], Tensor] = {}

    @classmethod
    def empty(cls, schema: Schema) -> "Shard":
        kind = np.float64 if schema.columns else np.uint8
        of_a_row = (len(schema.class_names),) if schema.is_multi_label else ()
        return cls(np.zeros((0, *schema.shape), kind), np.zeros((0, *of_a_row), np.int64))

    def __len__(self) -> int:
        return len(self.labels)

    def class_counts(self, schema: Schema) -> np.ndarray:
        return count_labels(self.labels, len(schema.class_names))

    def without(self, classes: Sequence[int]) -> "Shard":
        """Without the rows of these classes; or for findings, with those not known."""
        shard = copy.copy(self)
        shard._kept, shard._measured = {}, {}
        if self.labels.ndim == 2:
            shard.labels = np.where(np.isin(range(self.labels.shape[1]), classes), -1, self.labels)
        else:
            is_kept = ~np.isin(self.labels, classes)
            shard._rows, shard.labels = self._rows[is_kept], self.labels[is_kept]
            shard.groups = self.groups[is_kept]
        return shard

    def passes(self, stage: FeatureStage) -> Iterator[Tensor]:
        """The examples, in pieces of the size that this stage measures at a time."""
        for examples in self.examples(stage.centre.device):
            yield from stage.passes(examples)

    def examples(self, device: torch.device) -> Iterator[Tensor]:
        return (self._piece(rows, device) for rows in self._rows_by_piece())

    def all_examples(self) -> Examples:
        is_whole = np.array_equal(self._rows, np.arange(len(self._examples)))
        return self._examples if is_whole else self._examples[self._rows]

    def measure(self, stage: FeatureStage) -> Tensor:
        """Its features before they are put on the grid. They are kept until `inputs` does that."""
        measured = torch.cat([stage.measure(examples) for examples in self.passes(stage)])
        self._measured = {(stage.fingerprint(with_grid=False), measured.device): measured}
        return measured

    def inputs(self, model: Model, pool: Executor | None = None) -> Tensor:
        """What the model's network reads, on its device. They are kept until the features change,
        except for pixels on a CPU, which would only be a second copy."""
        features, device = model.features, model.device
        if not features and device.type == "cpu":
            return self._piece(self._rows, device).flatten(1)

        key = _key_of_inputs(model)
        if key in self._kept:
            return self._kept[key]

        measured, self._measured = self._measured, {}
        known = measured.get((features.fingerprint(with_grid=False), device)) if features else None
        if features and known is not None:
            pieces = [features.in_eight_bits(part) for part in known.split(_ROWS_PER_PASS)]
        else:
            apply = pool.map if pool else map
            pieces = list(
                apply(lambda rows: model.prepare(self._piece(rows, device)), self._rows_by_piece())
            )
        self._kept = {key: torch.cat(pieces)}
        return self._kept[key]

    def jittered_inputs(self, model: Model, copy: int) -> Tensor:
        """Of one copy of each image, as another lab might have taken it."""
        pieces = (jittered(images, copy) for images in self.examples(model.device))
        return torch.cat([model.prepare(images) for images in pieces])

    def read(self, model: Model) -> Reading:
        """As `model.read`, from the inputs that are kept."""
        examples, inputs = self.all_examples(), self.inputs(model)
        unfamiliar = model.distances(examples, inputs) > model.distance_limit
        return Reading(examples, model.logits_of(inputs), unfamiliar, doubtful=unfamiliar)

    def _rows_by_piece(self) -> list[np.ndarray]:
        size = rows_per_piece(self._examples.shape[1:], self._examples.dtype)
        return np.array_split(self._rows, len(self._rows) // size + 1)

    def _piece(self, rows: np.ndarray, device: torch.device) -> Tensor:
        return torch.as_tensor(np.asarray(self._examples[rows]), device=device)


class JoinedShard(Shard):
    """The rows of several shards of one split. They keep their own inputs."""

    def __init__(self, shards: Sequence[Shard]) -> None:
        self.shards, self._examples = shards, shards[0]._examples
        self._rows = np.concatenate([shard._rows for shard in shards])
        self.labels = np.concatenate([shard.labels for shard in shards])

    @staticmethod
    def can_join(shards: Sequence[Shard]) -> bool:
        return len({id(shard._examples) for shard in shards}) == 1

    def inputs(self, model: Model, pool: Executor | None = None) -> Tensor:
        return torch.cat(inputs_of_each(self.shards, model))


def inputs_of_each(shards: Sequence[Shard], model: Model) -> list[Tensor]:
    """As `Shard.inputs`, which takes longer to recognise the features than to train few rows."""
    key = _key_of_inputs(model)
    return [shard._kept[key] if key in shard._kept else shard.inputs(model) for shard in shards]


def _key_of_inputs(model: Model) -> tuple[bytes, torch.device]:
    return model.features.fingerprint() if model.features else b"", model.device
