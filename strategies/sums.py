"""Collecting sums from all clients: all there is to `oneshot`, and the start of the others."""

import math
from collections.abc import Sequence

from flwr.app import ConfigRecord, Message, MessageType, RecordDict

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import Sums, zero_sums
from fedkanecoc.models.classifier import Classifier
from strategies.exchange import Link
from strategies.quorum import Quorum
from strategies.records import count_bytes, to_arrays, to_weights


class SumCollector:
    """`ask` suits `fit_start`. Sums are added in client order, as they arrive."""

    def __init__(
        self, link: Link, nodes: Sequence[int], config: ConfigRecord, quorum: Quorum
    ) -> None:
        self.link, self.nodes, self.config, self.quorum = link, nodes, config, quorum
        self.bytes_up = self.bytes_down = 0
        self._rows: dict[int, float] = {}  # by node, once known
        self.clients = 0  # that answered the last question

    def ask(self, question: str, model: Classifier, given: Sums) -> Sums:
        task = {**self.config, keys.SPEC: model.spec.to_json(), keys.QUESTION: question}
        content = RecordDict(
            {
                keys.CONFIG: ConfigRecord(task),
                keys.FROZEN: to_arrays(model.frozen()),
                keys.ARRAYS: to_arrays(given),
            }
        )
        kind = f"{MessageType.QUERY}.{keys.SUMS}"
        messages = [Message(content, node, kind, group_id="0") for node in self.nodes]
        total = zero_sums(question, model, given)

        def read(client: int, reply: RecordDict) -> Sums:
            sums = to_weights(reply.array_records[keys.ARRAYS])
            if _shapes(sums) != _shapes(total):
                raise RunError("its sums do not have the shape that was asked for")
            if not all(math.isfinite(tensor.sum()) for tensor in sums.values()):
                raise RunError("its sums are not finite")
            return sums

        replies = self.link.exchange(
            messages,
            sum(4 * t.numel() for t in total.values()),
            cost=lambda message: self._rows.get(message.metadata.dst_node_id, 0),
        )
        self.clients = 0
        for client, sums in self.quorum.answers(0, dict(enumerate(self.nodes)), replies, read):
            self.clients += 1
            if "classes" in sums:
                self._rows[self.nodes[client]] = float(sums["classes"].sum())
            for name, tensor in sums.items():
                total[name] += tensor
        self.bytes_up += self.quorum.bytes_up
        self.bytes_down += count_bytes(content) * len(messages)
        return total


def _shapes(sums: Sums) -> dict[str, tuple[int, ...]]:
    return {name: tensor.shape for name, tensor in sums.items() if tensor.is_floating_point()}
