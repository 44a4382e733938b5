"""The plan of `compare`: a sweep over the three modes and the two heads, on equal terms."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from fedkanecoc.shares import sample_size
from simulations.sweeps.plan import Cell, Plan, make_plan

_SEEDS = [0, 1, 2]


def make_comparison(
    document: Mapping[str, Any], flags: Mapping[str, Any], seeds: int | None
) -> Plan:
    """`document` is a run's settings, and may have a sweep's tables too."""
    vary = document.get("vary", {})
    if not isinstance(vary, dict):
        raise RunError("vary: should be a table, under the line [vary].")
    if own := {"mode", "epochs", "scale"} & {*flags, *vary}:
        raise RunError(
            f"{min(own)}: compare sets it. It trains one model in every mode, for as many "
            "passes over the data as --rounds makes."
        )
    axes = {"head": ["ecoc", "softmax"], "mode": ["centralized", "federated", "local"]}
    vary = {"seed": _SEEDS} | vary | {axis: vary.get(axis, values) for axis, values in axes.items()}
    shared = {name: value for name, value in document.items() if name != "scale"}
    plan = make_plan("compare", shared | {"vary": vary}, flags, seeds)
    only_federated = shared | {"vary": vary | {"mode": ["federated"]}}
    twins = {
        c.place_but_mode: c.settings for c in make_plan("", only_federated, flags, seeds).cells
    }
    plan = replace(
        plan, cells=[_on_equal_terms(cell, twins[cell.place_but_mode]) for cell in plan.cells]
    )
    # Centralized cells that differ only in federated settings share a run, and so its epochs.
    if len({(cell.name, cell.settings.epochs) for cell in plan.cells}) > len(plan.runs):
        raise RunError(
            "vary: these values of rounds, local-epochs, participation or clients make different "
            "numbers of passes over the data. Give each its own variant, or its own compare."
        )
    return plan


def _on_equal_terms(cell: Cell, federated: Settings) -> Cell:
    from fedkanecoc.data.datasets import load_dataset
    from fedkanecoc.data.partition import make_shards
    from fedkanecoc.data.study import count_clients

    federated = count_clients(federated)
    per_round: float = federated.local_epochs
    if federated.local_steps:
        sizes = list(map(len, make_shards(load_dataset(federated).train, federated)))
        trained = (federated.local_steps * min(size, federated.batch_size) for size in sizes)
        per_round = sum(trained) / sum(sizes)
    sampled = sample_size(federated.clients, federated.participation)
    passes = federated.rounds * per_round * sampled / federated.clients
    equal = {"epochs": max(1, round(passes)), "scale": False}  # a federation can have no scale
    return replace(cell, settings=cell.settings.model_copy(update=equal))
