"""Federated averaging of a bit bank, with separate client weights for every bit."""

import logging
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.seeds import generator
from fedkanecoc.settings import sample_size
from strategies.aggregation import RunningMean
from strategies.exchange import exchange, in_order
from strategies.server_optimizers import Momentum
from strategies.updates import read_update, to_weights

_log = logging.getLogger("flwr")


@dataclass(frozen=True)
class Failure:
    round: int
    client: int
    reason: str

    def __str__(self) -> str:
        return f"Round {self.round}: client {self.client} failed: {self.reason}"


class PerBitFedAvg(Strategy):
    """Samples clients, averages their banks per bit in client order, and applies momentum.

    `nodes` is the node id of each client (see `call_roll`). A client that fails, or whose
    update is refused, is left out and passed to `on_failure`. A round that falls below
    `quorum`, a share of the sampled clients, raises a RunError.
    """

    def __init__(
        self,
        spec: ModelSpec,
        nodes: Sequence[int],
        *,
        participation: float = 1,
        quorum: float = 1,
        momentum: float = 0,
        seed: int = 0,
        on_failure: Callable[[Failure], None] = _log.warning,
    ) -> None:
        if spec.scale:
            raise RunError("scale: splines with a separate scale cannot be averaged.")
        self.spec, self.nodes, self.seed, self.on_failure = spec, nodes, seed, on_failure
        self.sample_size = sample_size(len(nodes), participation)
        self.needed = max(1, math.ceil(round(quorum * self.sample_size, 6)))
        self.optimizer = Momentum(momentum)
        self._current: Weights = {}
        self._bytes_down = 0
        self._examples: dict[int, int] = {}  # by node, as last reported

    def sample(self, server_round: int) -> list[int]:
        rng = generator(self.seed, "sampling", server_round)
        return sorted(rng.choice(len(self.nodes), self.sample_size, replace=False).tolist())

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        task = ConfigRecord({**config, keys.SPEC: self.spec.to_json(), keys.ROUND: server_round})
        content = RecordDict({keys.ARRAYS: arrays, keys.CONFIG: task})
        self._current = to_weights(arrays)
        self._bytes_down = _size(content) * self.sample_size
        return [
            Message(content, self.nodes[client], MessageType.TRAIN, group_id=str(server_round))
            for client in self.sample(server_round)
        ]

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        clients = self.sample(server_round)
        mean = RunningMean(self._current)
        failed = examples = bytes_up = 0
        loss = 0.0
        ordered = in_order(replies, [self.nodes[client] for client in clients])
        for client, reply in zip(clients, ordered, strict=True):
            bytes_up += _size(reply.content) if reply and reply.has_content() else 0
            try:
                update = read_update(reply, self._current, self.spec.fingerprint)
            except RunError as error:
                failed += 1
                self._leave_out(Failure(server_round, client, str(error)), reply, failed)
                continue
            mean.add(update)
            self._examples[self.nodes[client]] = update.examples
            examples += update.examples
            loss += update.examples * update.loss
        weights = self.optimizer.step(self._current, mean.result(), idle=mean.total == 0)
        metrics = MetricRecord(
            {
                "train_loss": loss / examples,
                "clients": len(clients) - failed,
                "bytes_up": bytes_up,
                "bytes_down": self._bytes_down,
            }
        )
        return ArrayRecord(torch_state_dict=dict(weights)), metrics

    def rounds(
        self,
        grid: Grid,
        arrays: ArrayRecord,
        config: ConfigRecord,
        *,
        count: int,
        window: int,
        timeout: float,
    ) -> Iterator[tuple[ArrayRecord, MetricRecord]]:
        """The model and metrics after each round. Unlike Flower's `start`, which gives the
        same model, it never holds more than `window` replies."""
        for server_round in range(1, count + 1):
            replies = exchange(
                grid,
                self.configure_train(server_round, arrays, config, grid),
                window=window,
                timeout=timeout,
                cost=lambda message: self._examples.get(message.metadata.dst_node_id, 0),
            )
            arrays, metrics = self.aggregate_train(server_round, replies)
            yield arrays, metrics

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Evaluation is central."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        _log.info("Per-bit FedAvg over %d of %d clients", self.sample_size, len(self.nodes))

    def _leave_out(self, failure: Failure, reply: Message | None, failed: int) -> None:
        self.on_failure(failure)
        # Flower never replaces a dead Ray actor, which would go on failing a share of each round.
        if reply and reply.has_error() and reply.error.code == ErrorCode.UNKNOWN:
            raise RunError(f"Round {failure.round}: the worker of client {failure.client} died.")
        if self.sample_size - failed < self.needed:
            raise RunError(
                f"Round {failure.round} has too few replies: {failed} of {self.sample_size} "
                f"clients failed, and the quorum is {self.needed}. "
                f"Client {failure.client}: {failure.reason}"
            )


def _size(content: RecordDict) -> int:
    return sum(record.count_bytes() for record in content.values())
