"""A federation whose clients are Flower nodes."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import Any

from flwr.app import ArrayRecord, ConfigRecord, Message, RecordDict
from flwr.serverapp import Grid

from fedkanecoc import npy
from fedkanecoc.federation import wire
from fedkanecoc.federation.cohorts import Cohort, Subtotal, add_replies
from fedkanecoc.federation.failures import Cause, Failure
from fedkanecoc.federation.fallible import Conditions, FallibleFederation
from fedkanecoc.federation.query import Request, Summable
from fedkanecoc.queries.moments import ClassCounts
from fedkanecoc.queries.requests import encode_request
from fedkanecoc.queries.training import TrainLocally
from fedkanecoc.queries.updates import ClientUpdate
from fedkanecoc.tensors import Tensors
from strategies.flower.messages import exchange_messages, to_arrays


class FlowerFederation(FallibleFederation):
    """`nodes` has the node id of each client, and `config` goes into every message. Deployed nodes
    are not trusted to say that the whole run must stop. `rows` is as in `FallibleFederation`."""

    def __init__(
        self,
        grid: Grid,
        nodes: Sequence[int],
        config: Mapping[str, Any],
        conditions: Conditions,
        deployed: bool = False,
        rows: Sequence[int] = (),
    ) -> None:
        super().__init__(len(nodes), conditions, rows)
        self.grid, self.nodes, self.config, self.deployed = grid, nodes, config, deployed
        self._sizes: dict[int, float] = dict(enumerate(rows))  # each client's rows, once known

    def deliver(self, requests: Mapping[int, Request], window: int) -> Iterator[Any]:
        messages, timeout = self.messages(requests), self.conditions.timeout
        contents = exchange_messages(
            self.grid, messages, window=window, timeout=timeout, sizes=self._sizes
        )
        for (client, request), content in zip(requests.items(), contents, strict=True):
            match outcome := decode_reply(content, request):
                case ClassCounts(counts=counts):
                    self._sizes[client] = float(counts.sum())
                case ClientUpdate(examples=examples):
                    self._sizes[client] = examples
                case Failure(reason, Cause.FATAL) if self.deployed:
                    outcome = Failure(reason)
            yield outcome

    def deliver_cohorts(self, cohorts: Sequence[Cohort], window: int) -> Iterator[Any]:
        """A cohort is one message, to the node of its first client. But a client's store travels
        only with its own messages, so a query that needs it goes to each, and is added up here."""
        firsts = dict(next(iter(cohort.items())) for cohort in cohorts)
        query = next(iter(firsts.values())).query
        assert isinstance(query, Summable)
        if query.uses_store:
            replies = self.deliver({c: r for cohort in cohorts for c, r in cohort.items()}, window)
            return (add_replies(cohort, islice(replies, len(cohort))) for cohort in cohorts)

        messages = self.messages(firsts)
        for message, cohort in zip(messages.values(), cohorts, strict=True):
            message.content.config_records[wire.CONFIG][wire.COHORT] = list(cohort)
        sizes, timeout = (
            dict(zip(firsts, self.rows_of(cohorts), strict=True)),
            self.conditions.timeout,
        )
        contents = exchange_messages(
            self.grid, messages, window=window, timeout=timeout, sizes=sizes
        )
        return (_decoded(content, partial(Subtotal.decode, query)) for content in contents)

    def messages(self, requests: Mapping[int, Request]) -> dict[int, Message]:
        encoded: dict[tuple[Any, ...], ArrayRecord] = {}

        def arrays(tensors: Tensors) -> ArrayRecord:
            """Clients that are sent the same tensors share one copy of their bytes."""
            key = tuple((name, t.data_ptr(), t.shape) for name, t in tensors.items())
            if key not in encoded:
                encoded[key] = to_arrays(tensors)
            return encoded[key]

        # All at once, so that no tensor is freed and its address used again.
        packets = {client: encode_request(request) for client, request in requests.items()}
        messages = {}
        for client, (config, tensors) in packets.items():
            content = RecordDict({name: arrays(group) for name, group in tensors.items()})
            content[wire.CONFIG] = ConfigRecord({**self.config, **config})
            kind = wire.TRAIN if isinstance(requests[client].query, TrainLocally) else wire.SUM
            messages[client] = Message(content, self.nodes[client], kind)
        return messages


def decode_reply(content: RecordDict | Failure, request: Request) -> Any:
    return _decoded(content, partial(wire.decode, request.query.reply_type))


def _decoded(content: RecordDict | Failure, decode: Callable[[wire.Packet], Any]) -> Any:
    if isinstance(content, Failure):
        return content
    try:
        tensors = {name: npy.views(record) for name, record in content.array_records.items()}
        return decode(wire.Packet(content.config_records[wire.CONFIG], tensors))
    except Exception as error:  # a reply may hold any bytes
        return Failure(f"its reply is incomplete or unreadable ({type(error).__name__}: {error})")
