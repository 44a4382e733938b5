"""Queries, replies and models as text and arrays, for an engine that sends them between processes.

A packet has the layout of a Flower message, which the Flower adapters fill from it:

    config    `query` (its class), the model's `spec`, and each field that is no tensor
    arrays    the model's weights, if the query needs them
    frozen    the model's fitted features
    and a group of tensors for each other field
"""

import json
from collections.abc import Iterable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, NamedTuple

from pydantic import TypeAdapter
from torch import Tensor

from fedkanecoc.tensors import Tensors, copied

CONFIG, ARRAYS, FROZEN = "config", "arrays", "frozen"
QUERY, SPEC = "query", "spec"
# What a node needs besides the query: the run's settings, and the name or path of its store.
SETTINGS, STORE = "settings", "store"
COHORT = "cohort"  # the simulated clients that a message is for, if it wants only their total
# The kinds of message. A simulated node says which client it is, and a deployed one what it holds.
IDENTIFY, DESCRIBE, SUM, TRAIN = "query", "query.describe", "query.sum", "train"
CLIENT, CLIENT_COUNT = "partition-id", "num-partitions"
NAME, SCHEMA, LEFT_OUT = "name", "schema", "left-out"
FIRST_CAUSE_CODE = 100  # added to a failure's cause, beyond Flower's own error codes


class Packet(NamedTuple):
    config: Mapping[str, Any]
    tensors: Mapping[str, Tensors]


def encode(message: Any) -> Packet:
    """`message` is a query or a reply."""
    config = {}
    kind: Any = type(message)
    for name, adapter in _adapters(kind).items():
        value = adapter.dump_python(getattr(message, name), by_alias=True)
        config[_key(name)] = value if _is_plain(kind, name) else json.dumps(value)
    groups = {
        _key(name): {name: value} if isinstance(value, Tensor) else value
        for name, value in tensor_fields(message).items()
    }
    return Packet(config, groups)


def decode(kind: Any, packet: Packet) -> Any:
    """Raises if a field is missing or of the wrong type."""
    values = {}
    for name, adapter in _adapters(kind).items():
        value = packet.config[_key(name)]
        values[name] = adapter.validate_python(
            value if _is_plain(kind, name) else json.loads(value)
        )
    for name, annotation in _annotations(kind).items():
        if name not in values:
            group = copied(packet.tensors[_key(name)])
            values[name] = group[name] if annotation is Tensor else group
    return kind(**values)


def as_text(message: Any) -> bytes:
    """Its other fields than tensors, the same before and after they have travelled."""
    kind: Any = type(message)
    values = (
        adapter.dump_json(getattr(message, name)) for name, adapter in _adapters(kind).items()
    )
    return b" ".join([kind.__name__.encode(), *values])


def tensor_fields(message: Any) -> dict[str, Any]:
    """The fields that are a tensor, or tensors by name."""
    kind: Any = type(message)
    annotations = _annotations(kind)
    return {name: getattr(message, name) for name in annotations if _is_tensor(annotations[name])}


def tensors_in(message: Any) -> dict[str, Tensor]:
    """All its tensors, each under a name of its own."""
    flat = {}
    for name, value in tensor_fields(message).items():
        if isinstance(value, Tensor):
            flat[name] = value
        else:
            flat |= {f"{name}/{key}": tensor for key, tensor in value.items()}
    return flat


def shapes_of(tensors: Tensors) -> dict[str, Any]:
    """For comparing what was sent with what was expected. Any floating type will do."""
    return {name: (tensor.shape, tensor.is_floating_point()) for name, tensor in tensors.items()}


def count_bytes(*groups: Tensors) -> int:
    tensors: Iterable[Tensor] = (tensor for group in groups for tensor in group.values())
    return sum(tensor.nbytes for tensor in tensors)


@cache
def _annotations(kind: Any) -> dict[str, Any]:
    return {field.name: field.type for field in fields(kind)}


@cache
def _adapters(kind: Any) -> dict[str, TypeAdapter[Any]]:
    annotations = _annotations(kind).items()
    return {name: TypeAdapter(hint) for name, hint in annotations if not _is_tensor(hint)}


def _is_plain(kind: Any, name: str) -> bool:
    return _annotations(kind)[name] in (bool, int, float, str)


def _is_tensor(annotation: Any) -> bool:
    return annotation in (Tensor, Tensors)


def _key(field_name: str) -> str:
    return field_name.replace("_", "-")
