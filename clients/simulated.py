"""The clients of a simulation: each has its share of the run's rows."""

from pathlib import Path

from clients.attacks import Attacker, Liar
from fedkanecoc.data.study import Study
from fedkanecoc.federation.client import Client
from fedkanecoc.federation.failures import SimulatorError
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.hardware import pick_device
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.privacy.disclosure import Policy
from fedkanecoc.privacy.guard import Guard
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings


def simulated_clients(
    settings: Settings, study: Study, state_folder: Path | None, store: type[Store] = Store
) -> list[Client]:
    """Each client's store is a folder in `state_folder`, if there is one."""
    train, val = study.dataset.train, study.dataset.val
    allowance, bad = Allowance(settings.dp_epsilon, settings.dp_delta), attackers(settings)

    clients = []
    for number, site in enumerate(study.clients):
        shard = Shard(train.examples, train.labels, site.train)
        if site.number in bad and settings.attack == "flip-labels":
            shard.labels = train.labels.max() - shard.labels
        client = Client(
            number,
            shard,
            held_out={"val": Shard(val.examples, val.labels, site.val)},
            store=store(state_folder and state_folder / f"client-{number}", SimulatorError),
            device=pick_device(settings.device, number),
            budget=Budget(allowance) if allowance.epsilon else None,
            guard=Guard(Policy(dp_colluders=settings.dp_colluders)),
        )
        if site.number in bad and settings.attack == "false-sums":
            client = Liar(**vars(client), factor=settings.attack_scale)
        elif site.number in bad and settings.attack != "flip-labels":
            factor = settings.attack_scale if settings.attack == "scale" else -settings.attack_scale
            client = Attacker(**vars(client), factor=factor, bits=settings.attacked_bits)
        clients.append(client)
    return clients


def attackers(settings: Settings) -> set[int]:
    """By the numbers of their sites."""
    order = generator(settings.seed, "attackers").permutation(settings.clients)
    return set(order[: settings.attackers].tolist())
