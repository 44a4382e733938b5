"""Federated averaging of a bit bank, with separate client weights for every bit."""

import logging
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import cache, partial
from math import inf

import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord, RecordDict
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights
from fedkanecoc.models.refinement import refine
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.state import State, nest, part
from strategies.exchange import Link
from strategies.memories import MeanMemory
from strategies.parts import Parts
from strategies.quorum import Failure, Quorum
from strategies.records import count_bytes, to_arrays, to_weights
from strategies.roster import await_nodes
from strategies.sampling import assign
from strategies.server_optimizers import ServerOptimizer
from strategies.updates import Expected, Update, read_update

_log = logging.getLogger("flwr")


class PerBitFedAvg(Strategy):
    """Samples clients, deals them bits, and combines their updates per bit, in client order.

    `nodes` is the node id of each client (see `call_roll`), or else so many `clients` are awaited.
    `frozen` is the model's fitted features. `quorum` and `on_failure` are as in `Quorum`. No bit's
    weight may pass `most_weight`, or the client's rows. After each round in `refine_after` the
    grid is refined, which changes `spec`. `trained` marks the bits that any update has reached.
    """

    def __init__(
        self,
        spec: ModelSpec,
        nodes: Sequence[int] = (),
        parts: Parts | None = None,
        *,
        clients: int = 0,
        frozen: Mapping[str, Tensor] | None = None,
        participation: float = 1,
        bit_share: float = 1,
        refine_after: Collection[int] = (),
        quorum: float = 1,
        most_weight: float = inf,
        seed: int = 0,
        on_failure: Callable[[Failure], None] = _log.warning,
    ) -> None:
        if not (nodes or clients):
            raise RunError("PerBitFedAvg needs nodes, or a number of clients.")
        if spec.scale:
            raise RunError("scale: splines with a separate scale cannot be averaged.")
        self.spec, self.nodes, self.parts = spec, nodes, parts or Parts()
        self.clients = len(nodes) or clients
        self.frozen, self.refine_after = to_arrays(frozen or {}), refine_after
        self.assign = partial(
            assign,
            clients=self.clients,
            participation=participation,
            bits=spec.networks,
            share=bit_share,
            seed=seed,
        )
        self.quorum, self.most_weight = Quorum(quorum, on_failure), most_weight
        self.remembers = bool(self.parts.objective and self.parts.objective.remembers)
        self.optimizer, self.memories = ServerOptimizer(self.parts.rule), MeanMemory(self.clients)
        self.trained = torch.zeros(spec.networks, dtype=torch.bool)
        self._current: Weights = {}
        self._bytes_down = 0
        self._examples: dict[int, int] = {}  # by node, as last reported

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self.nodes = self.nodes or await_nodes(grid, self.clients)[: self.clients]
        self._current = to_weights(arrays)
        shared = {**config, keys.SPEC: self.spec.to_json(), keys.ROUND: server_round}
        if self.parts.objective:
            shared[keys.OBJECTIVE] = plugins.reference_to(self.parts.objective)
        per_bit: dict[str, Weights] = {keys.ARRAYS: self._current}
        if self.remembers:
            per_bit[keys.MEMORY] = self.memories.mean(self._current)

        @cache  # clients with the same bits share one copy
        def records(*bits: int) -> dict[str, ArrayRecord]:
            return {
                record: to_arrays({name: tensor[list(bits)] for name, tensor in weights.items()})
                for record, weights in per_bit.items()
            }

        messages = []
        for client, bits in self.assign(server_round).items():
            task = ConfigRecord(shared | {keys.BITS: bits})
            if self.remembers:
                task[keys.MEMORY_ROUNDS] = self.memories.accepted[:, client].tolist()
            content = RecordDict({**records(*bits), keys.FROZEN: self.frozen, keys.CONFIG: task})
            messages.append(
                Message(content, self.nodes[client], MessageType.TRAIN, group_id=str(server_round))
            )
        self._bytes_down = sum(count_bytes(message.content) for message in messages)
        return messages

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        current, hands = self._current, self.assign(server_round)
        expected = Expected(
            current, self.spec.fingerprint, server_round, self.remembers, self.most_weight
        )

        def read(client: int, reply: RecordDict) -> Update:
            update = read_update(reply, hands[client], expected)
            if (
                before := self._examples.get(self.nodes[client], update.examples)
            ) != update.examples:
                raise RunError(f"it claims {update.examples} examples, and earlier {before}")
            return update

        aggregator, reached = self.parts.aggregator(current), torch.zeros_like(self.trained)
        asked = {client: self.nodes[client] for client in hands}
        clients, examples, loss = 0, 0, 0.0
        for client, update in self.quorum.answers(server_round, asked, replies, read):
            aggregator.add(update)
            if self.remembers:
                self.memories.add(client, server_round, update)
            self._examples[self.nodes[client]] = update.examples
            reached |= update.bit_weights > 0
            clients += 1
            examples += update.examples
            loss += update.examples * update.loss
        weights = self.optimizer.step(current, aggregator.result(), ~reached, server_round)
        self.trained |= reached
        if server_round in self.refine_after:
            self.spec, weights = refine(self.spec, weights)
            self.optimizer = ServerOptimizer(self.parts.rule)
            self.memories.forget()
        metrics = MetricRecord(
            {
                "train_loss": loss / examples,
                "clients": clients,
                "bytes_up": self.quorum.bytes_up,
                "bytes_down": self._bytes_down,
            }
        )
        return to_arrays(weights), metrics

    def rounds(
        self, link: Link, arrays: ArrayRecord, config: ConfigRecord, count: int, done: int = 0
    ) -> Iterator[tuple[ArrayRecord, MetricRecord]]:
        """The model and metrics after each round. Unlike Flower's `start`, which gives the
        same model, it never holds more than a few replies, and the clients begin the next round
        while the caller looks at the last."""

        def begin(server_round: int) -> Iterator[Message]:
            messages = self.configure_train(server_round, arrays, config, link.grid)
            return link.exchange(
                messages,
                self._bytes_down // len(messages),
                cost=lambda message: self._examples.get(message.metadata.dst_node_id, 0),
            )

        replies = begin(done + 1)
        for server_round in range(done + 1, count + 1):
            arrays, metrics = self.aggregate_train(server_round, replies)
            if server_round < count:
                replies = begin(server_round + 1)
            yield arrays, metrics

    def state(self) -> State:
        """All that the next round needs but the model, for a checkpoint."""
        optimizer = nest(**self.optimizer.states)
        return nest(optimizer=optimizer, memories=self.memories.checkpoint()) | {
            "trained": self.trained
        }

    def restore(self, state: State) -> None:
        optimizer = part(state, "optimizer")
        names = {key.partition("/")[0] for key in optimizer}
        self.optimizer.states = {name: part(optimizer, name) for name in names}
        self.memories.restore(part(state, "memories"))
        self.trained = state["trained"]

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Evaluation is central."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        _log.info("Per-bit FedAvg over %d clients: %s", self.clients, self.parts)
