import json
import threading
import time

import pytest
import torch
from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType, RecordDict
from flwr.clientapp import ClientApp

from clients.app import app
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.factory import make_model
from fedkanecoc.settings import Settings
from simulations.engines.local_grid import LocalGrid
from strategies.exchange import Link, error_text, exchange
from strategies.fedavg import PerBitFedAvg
from strategies.parts import make_parts
from strategies.records import to_weights
from strategies.roster import call_roll


def querying(answer):
    """A ClientApp that calls `answer(context)`, and sends back the number it gives."""
    client = ClientApp()

    @client.query()
    def _(message, context):
        return Message(
            RecordDict({"r": ConfigRecord({"n": answer(context) or 0})}), reply_to=message
        )

    return client


def ask_all(grid, window=99, timeout=30):
    questions = [Message(RecordDict(), node, MessageType.QUERY) for node in grid.get_node_ids()]
    return list(exchange(grid, questions, window=window, timeout=timeout))


def test_flowers_own_loop_gives_the_same_model():
    settings = Settings.parse({"dataset": "digits", "clients": 3, "features": "pixels"})
    model = make_model(settings, load_dataset(settings).schema)
    start = ArrayRecord(torch_state_dict=model.state_dict())
    config = ConfigRecord({"settings": json.dumps(settings.to_dict())})
    with LocalGrid(app, 3, 1) as grid:
        ours, flowers = (
            PerBitFedAvg(
                model.spec,
                call_roll(grid, 30).nodes,
                make_parts(settings),
                bit_share=0.5,
                refine_after=[1],
            )
            for _ in "ab"
        )
        *_, (streamed, _) = ours.rounds(Link(grid, 1, 30), start, config, 2)
        result = flowers.start(grid, start, num_rounds=2, train_config=config)
    torch.testing.assert_close(to_weights(streamed), to_weights(result.arrays), rtol=0, atol=0)


def test_client_state_lasts_from_round_to_round():
    def count(context):
        record = context.state.setdefault("calls", ConfigRecord({"n": 0}))
        record["n"] += 1
        return record["n"]

    with LocalGrid(querying(count), 5, 2) as grid:
        *_, third = [ask_all(grid) for _ in range(3)]
    assert [reply.content["r"]["n"] for reply in third] == [3] * 5


def test_no_message_goes_out_beyond_the_window():
    started = []

    def first_is_slow(context):
        started.append(context.node_config["partition-id"])
        if context.node_config["partition-id"] == 0:
            time.sleep(0.3)
            return len(started)

    with LocalGrid(querying(first_is_slow), 12, 2) as grid:
        replies = ask_all(grid, window=3)
    assert 1 <= max(reply.content["r"]["n"] for reply in replies) <= 3
    assert sorted(started) == list(range(12))


def test_a_silent_client_becomes_an_error_reply():
    release = threading.Event()
    client = querying(lambda context: context.node_config["partition-id"] == 1 and release.wait(30))
    with LocalGrid(client, 3, 2) as grid:
        [silent] = [reply for reply in ask_all(grid, timeout=1) if reply.has_error()]
    release.set()
    assert silent.metadata.src_node_id == grid.get_node_ids()[1]
    assert error_text(silent) == "no reply within 1 s"


def test_the_roll_call_names_a_node_that_fails_it():
    with (
        LocalGrid(querying(lambda _: 1 / 0), 1, 1) as grid,
        pytest.raises(ValueError, match="division by zero"),
    ):
        call_roll(grid, 30)
