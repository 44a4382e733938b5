"""One secure mean under Flower's own SecAgg+, on the threads of this process.

All that is not the protocol is left out: no model is sent down, and the strategy does no sums.
"""

import logging
import time

import numpy as np
from flwr.app import ArrayRecord, ConfigRecord, Context, Message, RecordDict
from flwr.client import Client, NumPyClient
from flwr.client.mod import secaggplus_mod
from flwr.clientapp import ClientApp
from flwr.clientapp.typing import ClientAppCallable
from flwr.common import FitRes, NDArrays, Parameters, parameters_to_ndarrays
from flwr.server import LegacyContext
from flwr.server.client_proxy import ClientProxy
from flwr.server.compat.grid_client_proxy import GridClientProxy
from flwr.server.strategy import FedAvg
from flwr.server.workflow import SecAggPlusWorkflow
from flwr.server.workflow.constant import MAIN_CONFIGS_RECORD, MAIN_PARAMS_RECORD, Key

from fedkanecoc.federation import wire
from simulations.engines.local_grid import LocalGrid

LARGEST = 8.0  # Flower's default clipping range
# One of its 2^22 steps, since it rounds at random, and the float32 rounding before that.
MEAN_ERROR = 2 * LARGEST * (2.0**-22 + 2.0**-24)


def secure_mean(
    vectors: np.ndarray, shares: int, threshold: int, workers: int
) -> tuple[float, np.ndarray]:
    """The seconds of the workflow, and its mean of `vectors`, which are clients x numbers."""
    logging.getLogger("flwr").disabled = True

    def make_client(context: Context) -> Client:
        return _Holder(vectors[int(context.node_config[wire.CLIENT])]).to_client()

    app = ClientApp(client_fn=make_client, mods=[_as_if_sent, secaggplus_mod])
    # Each client has the greatest weight, or its vector would fill only a part of the steps.
    workflow = SecAggPlusWorkflow(shares, threshold, max_weight=1, clipping_range=LARGEST)
    strategy = _KeepMean()
    with LocalGrid(app, len(vectors), workers) as grid:
        context = _first_round(grid, strategy)
        started = time.perf_counter()
        workflow(grid, context)
        seconds = time.perf_counter() - started
    assert strategy.mean, "SecAgg+ halted"
    [mean] = parameters_to_ndarrays(strategy.mean)
    return seconds, mean


class _Holder(NumPyClient):
    def __init__(self, vector: np.ndarray) -> None:
        self.vector = vector

    def fit(self, parameters: NDArrays, config: object) -> tuple[NDArrays, int, dict[str, float]]:
        return [self.vector], 1, {}


class _KeepMean(FedAvg):
    """Each result already holds the mean, which FedAvg would average once more."""

    mean: Parameters | None = None

    def aggregate_fit(
        self, server_round: int, results: list[tuple[ClientProxy, FitRes]], failures: list[object]
    ) -> tuple[None, dict[str, float]]:
        assert not failures, failures
        self.mean = results[0][1].parameters
        return None, {}


def _as_if_sent(message: Message, context: Context, call_next: ClientAppCallable) -> Message:
    """The workflow gives all nodes one record of settings, which each node's mod then changes."""
    content = message.content
    copies = {name: ConfigRecord(dict(record)) for name, record in content.config_records.items()}
    message.content = RecordDict(dict(content) | copies)
    return call_next(message, context)


def _first_round(grid: LocalGrid, strategy: FedAvg) -> LegacyContext:
    """What `DefaultWorkflow` would prepare, without its thread that polls for nodes."""
    run_id = grid.run.run_id
    state = RecordDict(
        {
            MAIN_CONFIGS_RECORD: ConfigRecord({Key.CURRENT_ROUND: 1}),
            MAIN_PARAMS_RECORD: ArrayRecord(),
        }
    )
    context = LegacyContext(Context(run_id, 0, {}, state, {}), strategy=strategy)
    for node in grid.get_node_ids():
        context.client_manager.register(GridClientProxy(node, grid, run_id))
    return context
