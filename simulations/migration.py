"""Bringing a stored run's settings and checkpoints into today's format, as they are read.

A run of format 1 keeps its splits, columns and step sizes, and so its scores.
"""

import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings

if TYPE_CHECKING:
    from torch import Tensor

_ADDED_IN_FORMAT_2: dict[str, Any] = {
    "layout": "site/class",
    "group-column": "",
    "keep-columns": "",
    "split-by": "row",
    "model": "kan",
    "stem": "",
    "stem-width": 32,
    "evaluate-every": 1,
    "local-steps": 0,
    "fedopt-form": "flower",
    "write-shards": False,
    "image-column": "",
    "backbone": "",
    "backbone-size": 0,
    "balance-sites": False,
    "category-columns": "",
    "filter-size": 100_000,
    "site-crops": "",
    "folds": 0,
    "fold": 0,
    "feature-shift": 0.0,
    "hold-out-site": "",
    "harmonise": True,
    "without-sites": "",
    "added-sites": "",
    "personalize": "false",
    "personal-strength": "auto",
    "sensitivity": 0.0,
    "start-from": "",
    "jitter": 0,
    "keep-sums": False,
    "sums-limit": 0.0,
    "hinge-steps": 0,
    "secure-aggregation": "false",
    "dp-noise": "local",
    "dp-colluders": 0.1,
    "dp-public": False,
}
# Format 1 left out the columns with these names, and trained on all others.
_LEFT_OUT_BY_NAME = re.compile(
    r"|#|index|unnamed: \d+|no|nr|mrn|(.*[ _.-])?id"
    r"|(patient|sample|subject|case|record|row)[ _.-]?(id|no|nr|number)?"
)
_RATE, _REFINING_RATE = 300, 60  # over the number of inputs
_MOMENTUM = 0.9


def is_format_1(config: Mapping[str, Any]) -> bool:
    return "split-by" not in config


def config_of_format_1(config: Mapping[str, Any], finished: bool) -> dict[str, Any]:
    """A finished run's model names its columns itself."""
    values = _ADDED_IN_FORMAT_2 | dict(config)
    with suppress(OSError, RunError):  # what is wrong with the settings or data is said later
        settings = Settings.parse(values)
        if settings.data == "table" and not finished:
            values |= _columns(settings)
    return values


def checkpoint_of_format_1(
    facts: Mapping[str, Any], tensors: Mapping[str, "Tensor"], settings: Settings
) -> tuple[dict[str, Any], dict[str, "Tensor"]]:
    import torch

    from fedkanecoc.models.migration import tensors_of_format_1
    from fedkanecoc.tensors import nest, part

    facts = dict(facts)
    pairs = zip(facts.pop("test"), facts.pop("validation"), strict=True)
    facts["scores"] = [{"test": test, "validation": validation} for test, validation in pairs]
    model = part(tensors, "model")
    tensors = {**tensors, **nest(model=tensors_of_format_1(model))}
    uses_sgd = settings.optimizer == "sgd" or settings.convex
    if uses_sgd and (weight := model.get("bank.layers.0.weight")) is not None:
        rate = (_REFINING_RATE if settings.closed_form else _RATE) / weight.shape[2]
        tensors["step_sizes"] = torch.tensor([rate, _MOMENTUM], dtype=torch.float64)
    if "strategy/trained" in tensors:
        tensors["strategy/examples"] = torch.zeros(settings.clients, dtype=torch.int64)
        tensors["strategy/losses"] = torch.full((settings.clients,), torch.nan).double()
    if "heard" in tensors:
        tensors = _private_answers(tensors)
    return facts, tensors


def identity_of_format_1(identity: Mapping[str, Any]) -> dict[str, Any]:
    """What an unfinished run rests on. `turnable` had no third value."""
    turnable = identity.get("turnable")
    return dict(identity) | ({"turnable": str(turnable).lower()} if turnable is not None else {})


def metrics_for_header(row: Mapping[str, Any], header: Sequence[str]) -> dict[str, Any]:
    """A `metrics.csv` of format 1 has the clients' own loss as `train_loss`, and goes on so."""
    row = dict(row)
    if header and "local_loss" in row and "local_loss" not in header:
        row["train_loss"] = row.pop("local_loss")
    return row


def _private_answers(stored: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    tensors = {"clients": stored["heard"][0]}
    for key, tensor in stored.items():
        position, _, name = key.partition("/")
        if name:
            tensors[key if name == "variance" else f"{position}/sums/{name}"] = tensor
    return tensors


def _columns(settings: Settings) -> dict[str, str]:
    from fedkanecoc.data.names import plain
    from fedkanecoc.data.tables.sheets import read_whole_sheet

    label = settings.label_column or "label"
    used = set(map(plain, [label, settings.site_column, "split", *settings.ignored]))
    names = read_whole_sheet(Path(settings.dataset), [label]).names
    names = [name for name in names if name and plain(name) not in used and "," not in name]
    left_out = [name for name in names if _LEFT_OUT_BY_NAME.fullmatch(plain(name))]
    return {
        "ignore-columns": ",".join([*settings.ignored, *left_out]),
        "keep-columns": ",".join(name for name in names if name not in left_out),
    }
