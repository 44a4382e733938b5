"""`python -m simulations.engines.runtime JOB.json` runs our apps in Flower's simulation runtime.

The ServerApp is a thread of this process and its messages stay in memory, so Flower opens no port.
"""

import json
import os
import sys
import traceback
from pathlib import Path
from typing import Any

from flwr.app import Context, RecordDict
from flwr.common.constant import SUPERLINK_NODE_ID
from flwr.simulation.run_simulation import _run_simulation
from flwr.supercore.constant import NOOP_FEDERATION_ID
from flwr.supercore.run import Run
from flwr.supercore.task_identity import TaskIdentity
from flwr.supercore.telemetry import EventType

from clients.app import app as client_app
from simulations.server_app import app as server_app

_RUN_ID = _TASK_ID = 1


def simulate(config: dict[str, Any], clients: int, backend: dict[str, Any]) -> None:
    run = Run.create_empty(_RUN_ID)
    run.primary_task_id, run.federation_id = _TASK_ID, NOOP_FEDERATION_ID
    run.override_config = config  # or a value that equals its default would count as not given
    # The Message constructor reads these.
    TaskIdentity.run_id, TaskIdentity.task_id = _RUN_ID, _TASK_ID
    TaskIdentity.node_id = SUPERLINK_NODE_ID
    # The exported `run_simulation` takes no run config.
    _run_simulation(
        num_supernodes=clients,
        exit_event=EventType.FLWR_SIMULATION_RUN_LEAVE,
        client_app=client_app,
        server_app=server_app,
        backend_config=backend,
        server_app_context=Context(_RUN_ID, SUPERLINK_NODE_ID, {}, RecordDict(), config),
        run=run,
    )


if __name__ == "__main__":
    try:
        simulate(**json.loads(Path(sys.argv[1]).read_text()))
    except BaseException:
        traceback.print_exc()
        os._exit(1)  # if Ray has failed, the ServerApp's thread is still waiting for replies
