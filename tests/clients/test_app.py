import numpy as np
import pytest
import torch

from clients.app import app
from fedkanecoc.federation.wire import tensors_in
from fedkanecoc.queries.updates import ClientUpdate
from simulations.engines.local_grid import LocalGrid
from simulations.run_folder import RunFolder
from tests.helpers import replies_sent, run_server_app, simulate, write_medmnist

SHORT = {"dataset": "digits", "device": "cpu", "rounds": 2, "clients": 3, "feature-count": 20}


def through_messages(path, values):
    with LocalGrid(app, values["clients"], 2) as grid:
        run_server_app(grid, values | {"out": str(path)})
    return RunFolder(path).result()


@pytest.mark.parametrize(
    "values",
    [
        {"features": "pixels", "refine-after": 1, "bit-share": 0.5, "upload": "float16"},
        {"strategy": "scaffold", "dropout": 0.3, "attackers": 1},
        {"model": "cnn", "head": "ecoc", "strategy": "fedlc", "fedlc-tau": 0.5},
        {"stem": "mlp", "strategy": "moon"},
    ],
    ids=str,
)
def test_messages_change_neither_the_model_nor_the_bytes(tmp_path, values):
    sent, direct = (
        through_messages(tmp_path / "a", SHORT | values),
        simulate(tmp_path / "b", SHORT | values).result(),
    )
    for key in ("model_sha256", "bytes_up", "bytes_down", "failures"):
        assert sent[key] == direct[key]


def test_a_private_run_through_messages(tmp_path):
    assert 7.99 < through_messages(tmp_path, SHORT | {"dp-epsilon": 8})["privacy"]["epsilon"] <= 8


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda content: content["config"].update(query="Exec"), "knows no query 'Exec'"),
        (lambda content: content["frozen"].pop("features.mix"), "do not fit the model"),
    ],
)
def test_a_node_refuses_what_is_no_query_of_ours(tmp_path, monkeypatch, change, reason):
    push = LocalGrid.push_messages

    def tampered(grid, messages):
        for message in messages:
            if "features.mix" in message.content.get("frozen", {}):
                change(message.content)
        return push(grid, messages)

    monkeypatch.setattr(LocalGrid, "push_messages", tampered)
    with pytest.raises(ValueError, match=reason):
        through_messages(tmp_path, SHORT)


def test_only_sums_of_a_fixed_size_leave_a_client_without_rounds(tmp_path, monkeypatch):
    sent = replies_sent(monkeypatch)
    simulate(tmp_path, {"strategy": "oneshot", "feature-count": 20})
    assert all(isinstance(v, torch.Tensor | dict) for reply in sent for v in vars(reply).values())
    assert {name: t.shape for reply in sent for name, t in tensors_in(reply).items()} == {
        **{"counts": (10,), "map_products": (12, 12), "count": (1,), "total": (20,)},
        **{"squares": (20,), "weight": (1,), "by_class": (10, 100), "gram/0": (5050,)},
        **{"products": (21, 21), "known": (0,), "target_squares": (1,)},
    }


@pytest.mark.parametrize(
    ("weighting", "expected"),
    # Half of a client's rows are ones in two of the bits; the other bits see only zeros.
    [
        ("examples", [12] * 8),
        ("per-step", [4] * 8),
        ("balance", [4 * 0.15 * 0.85] * 6 + [4 * 0.5 * 0.5] * 2),
    ],
)
def test_bit_weights(tmp_path, monkeypatch, weighting, expected):
    values = {"partition": "classes", "codebook": "one-vs-all", "batch-size": 4, "rounds": 1}
    sent = replies_sent(monkeypatch)
    simulate(tmp_path / "run", write_medmnist(tmp_path) | values | {"weighting": weighting})
    updates = [reply for reply in sent if isinstance(reply, ClientUpdate)]
    np.testing.assert_allclose([sorted(u.bit_weights) for u in updates], [expected] * 4)
