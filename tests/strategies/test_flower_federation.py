import threading
import time

import pytest
from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp

from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.queries.moments import CountClasses
from simulations.engines.local_grid import LocalGrid
from strategies.flower.messages import exchange_messages
from strategies.flower.roster import find_nodes
from tests.helpers import small_clients, small_model


def querying(answer):
    """A ClientApp that calls `answer(context)`, and sends back the number it gives."""
    client = ClientApp()

    @client.query()
    def _(message, context):
        content = RecordDict({"r": ConfigRecord({"n": answer(context) or 0})})
        return Message(content, reply_to=message)

    return client


def ask_all(grid, window=99, timeout=30):
    nodes = enumerate(grid.get_node_ids())
    messages = {client: Message(RecordDict(), node, MessageType.QUERY) for client, node in nodes}
    return list(exchange_messages(grid, messages, window=window, timeout=timeout))


def test_client_state_lasts_from_round_to_round():
    def count(context):
        record = context.state.setdefault("calls", ConfigRecord({"n": 0}))
        record["n"] += 1
        return record["n"]

    with LocalGrid(querying(count), 5, 2) as grid:
        *_, third = [ask_all(grid) for _ in range(3)]
    assert [reply["r"]["n"] for reply in third] == [3] * 5


def test_no_message_goes_out_beyond_the_window():
    started = []

    def first_is_slow(context):
        started.append(context.node_config["partition-id"])
        if context.node_config["partition-id"] == 0:
            time.sleep(0.3)
            return len(started)

    with LocalGrid(querying(first_is_slow), 12, 2) as grid:
        first, *_ = ask_all(grid, window=3)
    assert 1 <= first["r"]["n"] <= 3
    assert sorted(started) == list(range(12))


def test_a_silent_node_is_a_failure():
    release = threading.Event()
    client = querying(lambda context: context.node_config["partition-id"] == 1 and release.wait(30))
    with LocalGrid(client, 3, 2) as grid:
        first, silent, last = ask_all(grid, timeout=1)
    release.set()
    assert silent == Failure("no reply within 1 s")
    assert first["r"] == last["r"] == {"n": 0}


def test_so_is_a_silent_client_in_this_process():
    release, clients = threading.Event(), small_clients()
    clients[1].answer = lambda *_: release.wait(30)
    with (
        InProcessFederation(clients, Conditions(workers=2, timeout=1)) as federation,
        pytest.raises(ValueError, match="Client 1: no reply within 1 s"),
    ):
        federation.total(CountClasses(), small_model())
    release.set()


def test_a_node_that_cannot_say_who_it_is_is_named():
    with (
        LocalGrid(querying(lambda _: 1 / 0), 1, 1) as grid,
        pytest.raises(ValueError, match="division by zero"),
    ):
        find_nodes(grid, 30)
