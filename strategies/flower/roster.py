"""Finding the nodes. Flower's node ids are random, and it does not say how many nodes will come."""

import time
from typing import NamedTuple

from flwr.app import Message, RecordDict
from flwr.serverapp import Grid

from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.failures import Failure
from strategies.flower.messages import exchange_messages

_AT_ONCE = 64


class Nodes(NamedTuple):
    grid: Grid
    ids: list[int]  # the node id of each client
    deployed: bool = False  # whether they read their own files


def find_nodes(grid: Grid, timeout: float, at_least: int = 1) -> Nodes:
    """A simulated node knows which client it is, and how many there are. Deployed nodes are all
    those that have connected once `at_least` so many have, in the order of their ids."""
    ids: dict[int, int] = {}
    expected, deadline = 1, time.monotonic() + timeout
    while len(ids) < expected:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(ids)} clients had connected after {timeout:g} s.")
        new = set(grid.get_node_ids()) - set(ids.values())
        if not new:
            time.sleep(0.05)
        messages = {node: Message(RecordDict(), node, wire.IDENTIFY) for node in new}
        replies = exchange_messages(grid, messages, window=_AT_ONCE, timeout=timeout)
        for node, reply in zip(messages, replies, strict=True):
            if isinstance(reply, Failure):
                raise RunError(f"Node {node} did not say which client it is: {reply.reason}")
            if wire.CONFIG not in reply.config_records:
                raise RunError(f"Node {node} does not run this app.")
            identity = reply.config_records[wire.CONFIG]
            if not identity:
                return Nodes(grid, await_nodes(grid, at_least, timeout), deployed=True)
            client, expected = (int(str(identity[key])) for key in (wire.CLIENT, wire.CLIENT_COUNT))
            if client in ids or not 0 <= client < expected:
                raise RunError(f"Node {node} has a repeated or impossible partition-id, {client}.")
            ids[client] = node
    return Nodes(grid, [ids[client] for client in range(expected)])


def await_nodes(grid: Grid, count: int, timeout: float = 3600) -> list[int]:
    """All node ids, in order, once there are at least `count`."""
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} of {count} nodes had connected after {timeout:g} s.")
        time.sleep(0.2)
    return nodes
