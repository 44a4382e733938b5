"""The clients of a simulation: each has a shard of the run's training rows."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from clients.attacks import Attacker
from fedkanecoc.data.splits import Split
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.failures import SimulatorError
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.hardware import pick_device
from fedkanecoc.privacy.budget import budget_for
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings


def simulated_clients(
    settings: Settings, train: Split, shards: Sequence[np.ndarray], state_folder: Path | None
) -> list[Client]:
    """Each client's store is a folder in `state_folder`, if there is one."""
    order = generator(settings.seed, "attackers").permutation(len(shards))
    attackers = set(order[: settings.attackers].tolist())
    budget = budget_for(settings.dp_epsilon, settings.dp_delta)
    clients = []
    for number, rows in enumerate(shards):
        is_attacker = number in attackers
        shard = Shard(train.examples, train.labels, rows)
        if is_attacker and settings.attack == "flip-labels":
            shard.labels = train.labels.max() - shard.labels
        client = Client(
            number,
            shard,
            store=Store(state_folder and state_folder / f"client-{number}", SimulatorError),
            device=pick_device(settings.device, number),
            privacy_budget=budget,
        )
        if is_attacker and settings.attack != "flip-labels":
            factor = settings.attack_scale if settings.attack == "scale" else -settings.attack_scale
            client = Attacker(**vars(client), factor=factor, bits=settings.attacked_bits)
        clients.append(client)
    return clients
