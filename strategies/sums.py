"""Collecting sums from all clients: all there is to `oneshot`, and the start of the others."""

import math
from collections.abc import Iterator, Sequence

import torch
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.privacy.sums import VARIANCE
from fedkanecoc.questions import zero_sums
from strategies.exchange import Link
from strategies.quorum import Nodes, Quorum
from strategies.records import count_bytes, to_arrays, to_weights
from strategies.updates import MAX_ROWS


class SumCollector:
    """`ask` suits `fit_start` and `fit_privately`. Sums are added in client order, as they
    arrive. No later round makes up for a missing one, so a client that is away is asked again."""

    def __init__(
        self, link: Link, nodes: Sequence[int], config: ConfigRecord, quorum: Quorum
    ) -> None:
        self.link, self.nodes, self.config, self.quorum = link, nodes, config, quorum
        self.bytes_up = self.bytes_down = 0
        self._rows: dict[int, float] = {}  # by node, once known
        self.clients = 0  # that answered the last question
        self.budget = self.spent = 0.0  # of privacy; `spent` by the client that has spent most

    def ask(
        self, question: str, model: Classifier, given: Sums, share: float = 0, split: str = "train"
    ) -> Sums:
        task = {keys.SPEC: model.spec.to_json(), keys.QUESTION: question, keys.SPLIT: split}
        content = RecordDict(
            {
                keys.CONFIG: ConfigRecord({**self.config, **task, keys.SHARE: share}),
                keys.FROZEN: to_arrays(model.frozen()),
                keys.ARRAYS: to_arrays(given),
            }
        )
        total = zero_sums(question, model, given)

        def send(nodes: Nodes) -> Iterator[Message]:
            self.bytes_down += count_bytes(content) * len(nodes)
            kind = f"{MessageType.QUERY}.{keys.SUMS}"
            return self.link.exchange(
                [Message(content, node, kind, group_id="0") for node in nodes.values()],
                sum(4 * t.numel() for t in total.values()),
                cost=lambda message: self._rows.get(message.metadata.dst_node_id, 0),
            )

        def read(client: int, reply: RecordDict) -> Sums:
            sums = to_weights(reply.array_records[keys.ARRAYS])
            _check(sums, total)
            if share:
                if not 0 <= (spent := float(str(reply[keys.METRICS][keys.SPENT]))) <= self.budget:
                    raise RunError("it claims to have spent an impossible amount of privacy")
                self.spent = max(self.spent, spent)
            return sums

        self.clients, everyone = 0, dict(enumerate(self.nodes))
        for client, sums in self.quorum.answers(0, everyone, send(everyone), read, send):
            self.clients += 1
            if "classes" in sums:
                self._rows[self.nodes[client]] = float(sums["classes"].sum())
            for name, tensor in sums.items():
                total[name] += tensor
        self.bytes_up += self.quorum.bytes_up
        return total


def _check(sums: Sums, like: Sums) -> None:
    shapes = {name: t.shape if t.is_floating_point() else None for name, t in sums.items()}
    if shapes != {name: tensor.shape for name, tensor in like.items()}:
        raise RunError("its sums do not have the shape that was asked for")
    if not all(math.isfinite(tensor.sum()) for tensor in sums.values()):
        raise RunError("its sums are not finite")
    for name, tensor in sums.items():
        counts, squares = _counts_and_squares(name, tensor)
        if (counts < 0).any() or counts.sum() > MAX_ROWS or (squares < 0).any():
            raise RunError(f"its sums claim a negative or absurd amount ({name})")


def _counts_and_squares(name: str, sums: Tensor) -> tuple[Tensor, Tensor]:
    """The parts that count rows, and those that no rows can make negative."""
    nothing = torch.zeros(0)
    if name in ("classes", "weight", "confusion", "confidences", "distances", "unfamiliar"):
        return sums, nothing
    if name == "histogram":
        return sums.sum(1).max(), sums
    if name == "traits":
        return sums[0, 0], sums.diagonal()
    if name == "powers":
        return sums[0].max(), sums[::2]
    if name == "maps" or name.startswith("gram."):
        return nothing, sums.diagonal()
    return nothing, sums if name in ("losses", VARIANCE) else nothing
