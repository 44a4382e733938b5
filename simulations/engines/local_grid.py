"""A Flower Grid whose nodes are calls of a ClientApp on threads, with no daemon and no port.

It runs a Flower app, ours or yours, as fast as a test needs it.
"""

from collections.abc import Iterable
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from itertools import count
from typing import Self

from flwr.app import Context, Error, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.common.constant import SUPERLINK_NODE_ID, ErrorCode
from flwr.serverapp import Grid
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity

from fedkanecoc.federation import wire

_run_ids = count(1)
_PULL_SECONDS = 0.1


class LocalGrid(Grid):
    """Use it in a `with` block, which ends its threads. `contexts` has each node's, by its id."""

    def __init__(self, client_app: ClientApp, clients: int, workers: int) -> None:
        run_id = next(_run_ids)
        # The Message constructor reads these, and Flower's own engines set them the same way.
        TaskIdentity.run_id, TaskIdentity.task_id = run_id, 1
        TaskIdentity.node_id = SUPERLINK_NODE_ID
        self._run = Run.create_empty(run_id)
        self._app = client_app
        self.contexts = {
            node: Context(
                run_id, node, {wire.CLIENT: client, wire.CLIENT_COUNT: clients}, RecordDict(), {}
            )
            for client, node in zip(range(clients), count(SUPERLINK_NODE_ID + 1))
        }
        self._pool = ThreadPoolExecutor(workers, thread_name_prefix="client")
        self._calls: dict[str, Future[Message]] = {}
        self._ids = map(str, count())

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        # Calls are left over only if the run broke off or gave up on them; they may never end.
        self._pool.shutdown(wait=not self._calls, cancel_futures=True)

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def get_node_ids(self) -> list[int]:
        return list(self.contexts)

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message, message_id in zip(messages, self._ids, strict=False):
            vars(message.metadata)["_message_id"] = message_id  # it has no setter
            self._calls[message_id] = self._pool.submit(self._call, message)
            ids.append(message_id)
        return ids

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        """Waits a moment for the first reply, so that a polling caller takes no core."""
        calls = {self._calls[message_id]: message_id for message_id in message_ids}
        done, _ = wait(calls, _PULL_SECONDS, FIRST_COMPLETED)
        return [self._calls.pop(calls[call]).result() for call in done]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        ids = self.push_messages(messages)
        wait([self._calls[message_id] for message_id in ids], timeout)
        return self.pull_messages(ids)

    def _call(self, message: Message) -> Message:
        try:
            return self._app(message, self.contexts[message.metadata.dst_node_id])
        except Exception as error:
            return Message(
                Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, str(error) or repr(error)),
                reply_to=message,
            )
