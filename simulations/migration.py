"""Bringing a stored run's settings and checkpoints into today's format, as they are read.

A run of format 1 keeps its splits, columns and step sizes, and so its scores.
"""

import re
from collections.abc import Mapping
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
    from fedkanecoc.state import nest, part

    facts = dict(facts)
    pairs = zip(facts.pop("test"), facts.pop("validation"), strict=True)
    facts["scores"] = [{"test": test, "validation": validation} for test, validation in pairs]
    model = part(tensors, "model")
    tensors = {**tensors, **nest(model=tensors_of_format_1(model))}
    uses_sgd = settings.optimizer == "sgd" or settings.convex
    if uses_sgd and (weight := model.get("bank.layers.0.weight")) is not None:
        rate = (_REFINING_RATE if settings.closed_form else _RATE) / weight.shape[2]
        tensors["step_sizes"] = torch.tensor([rate, _MOMENTUM], dtype=torch.float64)
    return facts, tensors


def _columns(settings: Settings) -> dict[str, str]:
    from fedkanecoc.data.names import plain
    from fedkanecoc.data.tables import TableFile

    label = settings.label_column or "label"
    used = set(map(plain, [label, settings.site_column, "split", *settings.ignored]))
    names = TableFile(Path(settings.dataset), [label]).names
    names = [name for name in names if name and plain(name) not in used and "," not in name]
    left_out = [name for name in names if _LEFT_OUT_BY_NAME.fullmatch(plain(name))]
    return {
        "ignore-columns": ",".join([*settings.ignored, *left_out]),
        "keep-columns": ",".join(name for name in names if name not in left_out),
    }
