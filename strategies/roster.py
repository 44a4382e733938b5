"""Which node is which client. Flower's node ids are random, and it does not say how many come."""

import time

from flwr.app import Message, MessageType, RecordDict
from flwr.serverapp import Grid

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from strategies.exchange import error_text, exchange


def call_roll(grid: Grid, timeout: float) -> list[int]:
    """The node id of each client, in client order, once all have connected."""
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
            place = reply.content.config_records[keys.ROLL]
            client, expected = (int(str(place[key])) for key in (keys.CLIENT, keys.CLIENT_COUNT))
            if client in nodes or not 0 <= client < expected:
                raise RunError(f"Node {node} has a repeated or impossible partition-id, {client}.")
            nodes[client] = node
    return [nodes[client] for client in range(expected)]


def await_nodes(grid: Grid, count: int, timeout: float = 3600) -> list[int]:
    """So many node ids, in order, once they have connected."""
    deadline = time.monotonic() + timeout
    while len(nodes := sorted(grid.get_node_ids())) < count:
        if time.monotonic() > deadline:
            raise RunError(f"Only {len(nodes)} of {count} nodes had connected after {timeout:g} s.")
        time.sleep(0.2)
    return nodes[:count]
