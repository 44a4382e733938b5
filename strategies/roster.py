"""Who takes part. Flower's node ids are random, and it does not say how many nodes will come."""

import time
from typing import NamedTuple

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from strategies.exchange import error_text, exchange


class Federation(NamedTuple):
    grid: Grid
    nodes: list[int]  # the node id of each client
    deployed: bool = False  # whether the nodes read their own files


def call_roll(grid: Grid, timeout: float, at_least: int = 1) -> Federation:
    """Simulated nodes know their number, and how many they are. Deployed ones are all those that
    are there once `at_least` so many are, in the order of their ids."""
    nodes: dict[int, int] = {}
    expected, deadline = 1, time.monotonic() + timeout
    while len(nodes) < expected:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} clients had connected after {timeout:g} s.")
        if not (new := set(grid.get_node_ids()) - set(nodes.values())):
            time.sleep(0.05)
        calls = [Message(RecordDict(), node, MessageType.QUERY) for node in new]
        for reply in exchange(grid, calls, window=64, timeout=timeout):
            node = reply.metadata.src_node_id
            if reply.has_error():
                raise RunError(f"Node {node} failed the roll call: {error_text(reply)}")
            if keys.ROLL not in reply.content.config_records:
                raise RunError(f"Node {node} does not run this app.")
            if not (place := reply.content.config_records[keys.ROLL]):
                return Federation(grid, await_nodes(grid, at_least, timeout), deployed=True)
            client, expected = (int(str(place[key])) for key in (keys.CLIENT, keys.CLIENT_COUNT))
            if client in nodes or not 0 <= client < expected:
                raise RunError(f"Node {node} has a repeated or impossible partition-id, {client}.")
            nodes[client] = node
    return Federation(grid, [nodes[client] for client in range(expected)])


def await_nodes(grid: Grid, count: int, timeout: float = 3600) -> list[int]:
    """All node ids, in order, once there are at least `count`."""
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} of {count} nodes had connected after {timeout:g} s.")
        time.sleep(0.2)
    return nodes
