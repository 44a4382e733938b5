"""The ServerApp of `flwr run`, on the in-process Grid."""

import pytest

from clients.app import app
from fedkanecoc.errors import RunError
from simulations.engines.local_grid import LocalGrid
from simulations.run_folder import RunFolder
from tests.helpers import run_server_app, simulate, write_wine


def serve(path, values):
    with LocalGrid(app, 6, 1) as grid:
        run_server_app(grid, values | {"out": str(path), "device": "cpu"})
    return RunFolder(path)


def test_another_number_of_clients_or_sites_is_refused(tmp_path):
    for values, count in [({"clients": 10}, 10), (write_wine(tmp_path / "wine.csv"), 3)]:
        with pytest.raises(RunError, match=f"clients = {count}, but the federation has 6"):
            serve(tmp_path / "run", values)
    assert not (tmp_path / "run").exists()


def test_it_takes_a_centralized_preset(tmp_path):
    values = {"preset": "paper-ecoc", "dataset": "digits", "epochs": 2}
    ours, plain = serve(tmp_path / "a", values), simulate(tmp_path / "b", values)
    assert ours.result()["model_sha256"] == plain.result()["model_sha256"]
