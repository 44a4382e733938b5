"""Federated averaging as a Flower `Strategy`, for a Flower app of your own."""

import logging
import sys
from collections.abc import Iterable, Sequence

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fedkanecoc.algorithms.fedavg import FedAvg, FedAvgState, check_averageable
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.query import Request, validated
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries.training import LocalPlan
from fedkanecoc.training.loop import Recipe
from strategies.flower.federation import FlowerFederation, decode_reply
from strategies.flower.messages import content_of, to_arrays
from strategies.flower.roster import await_nodes

_log = logging.getLogger("flwr")
_IGNORED_PLAN = LocalPlan(Recipe("sgd", learning_rate=0))  # your clients train as they like


class PerBitFedAvg(Strategy):
    """Averages a bit bank, with separate client weights for every bit. Clients answer with
    `clients.replies.update_reply`.

    Args:
        spec: Of the model. Clients find it in `message.content["config"]["spec"]`.
        clients: How many nodes to wait for.
        parts: The server's side of a strategy. The default is plain FedAvg.
        participation: The share of the clients that is sampled in a round.
        bit_share: The share of the bits that each of them is sent.
        quorum: The share of them that must send a valid update, or a `RunError` is raised.
        seed: Fixes the sampling.
    """

    def __init__(
        self,
        spec: ModelSpec,
        *,
        clients: int,
        parts: Parts | None = None,
        participation: float = 1,
        bit_share: float = 1,
        quorum: float = 1,
        seed: int = 0,
    ) -> None:
        check_averageable(spec)
        self.spec, self.clients, self.quorum = spec, clients, Quorum(quorum, _warn)
        self.algorithm = FedAvg(
            sys.maxsize,
            _IGNORED_PLAN,
            parts or Parts(),
            participation=participation,
            bit_share=bit_share,
            seed=seed,
        )
        self._nodes: Sequence[int] = ()
        self._state: FedAvgState | None = None
        self._requests: dict[int, Request] = {}

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        self._nodes = self._nodes or await_nodes(grid, self.clients)[: self.clients]
        federation = FlowerFederation(grid, self._nodes, config, Conditions())
        model = Classifier.from_state_dict(self.spec, arrays.to_torch_state_dict())
        if self._state and server_round > 1:
            self._state.model.set_weights(model.weights())
        else:
            self._state = self.algorithm.init(model, federation)
        self._requests = self.algorithm.requests(self._state)
        return list(federation.messages(self._requests).values())

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        assert self._state
        requests = self._requests
        by_node = {reply.metadata.src_node_id: content_of(reply) for reply in replies}

        def read(client: int) -> object:
            content = by_node.get(self._nodes[client], Failure("no reply"))
            return validated(decode_reply(content, requests[client]), requests[client])

        updates = self.quorum.replies(server_round, list(requests), lambda asked: map(read, asked))
        self._state, metrics = self.algorithm.aggregate(self._state, requests, updates)  # type: ignore[arg-type]
        return to_arrays(self._state.model.state_dict()), MetricRecord(metrics)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> list[Message]:
        """Evaluation is central."""
        return []

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> None:
        return None

    def summary(self) -> None:
        _log.info("Per-bit FedAvg over %d clients: %s", self.clients, self.algorithm.parts)


def _warn(server_round: int, client: int, failure: Failure) -> None:
    _log.warning(failure.in_words(server_round, client))
