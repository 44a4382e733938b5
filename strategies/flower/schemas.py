"""Learning from deployed nodes what their data looks like, when the server holds none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import TypeAdapter

from fedkanecoc.data.names import MAX_CLASSES, distinct
from fedkanecoc.data.tables.categories import merge_columns
from fedkanecoc.data.tables.identifiers import Role
from fedkanecoc.errors import RunError
from fedkanecoc.federation import wire
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.schema import Schema
from strategies.flower.federation import FlowerFederation
from strategies.flower.messages import exchange_messages


class Description(NamedTuple):
    schema: Schema
    left_out: dict[str, str]  # columns, each with the reason
    name: str = ""  # from its node config


def describe_nodes(federation: FlowerFederation) -> list[Description]:
    """All must answer, or the classes of one might be missing from the codebook."""
    content = RecordDict({wire.CONFIG: ConfigRecord(dict(federation.config))})
    grid, nodes, timeout = federation.grid, federation.nodes, federation.conditions.timeout

    def ask(clients: Sequence[int]) -> Iterator[Description | Failure]:
        messages = {client: Message(content, nodes[client], wire.DESCRIBE) for client in clients}
        return map(_read, exchange_messages(grid, messages, window=len(nodes), timeout=timeout))

    replies = Quorum().replies(0, range(len(nodes)), ask, patience=timeout)
    return [description for _, description in sorted(replies)]


def _read(reply: RecordDict | Failure) -> Description | Failure:
    if isinstance(reply, Failure):
        return reply
    try:
        schema, left_out = (str(reply[wire.CONFIG][key]) for key in (wire.SCHEMA, wire.LEFT_OUT))
        return Description(
            TypeAdapter(Schema).validate_json(schema),
            TypeAdapter(dict[str, str]).validate_json(left_out),
            str(reply[wire.CONFIG][wire.NAME]),
        )
    except (KeyError, ValueError) as error:
        return Failure(f"its reply is incomplete or unreadable ({error})")


def site_names(descriptions: Sequence[Description]) -> list[str]:
    """A client goes by its number unless it has a name that no other has."""
    names = [description.name for description in descriptions]
    is_own = [names.count(name) == 1 and not name.isdecimal() for name in names]
    return [name if name and is_own[n] else str(n) for n, name in enumerate(names)]


def merge(descriptions: Sequence[Description], crop: int = 0) -> Description:
    """All classes, all channels, the widest range of values, and the columns that no node leaves
    out. If the nodes crop differently, the model gets the run's `crop`."""
    schemas = [description.schema for description in descriptions]
    left_out = {name: why for each in descriptions for name, why in each.left_out.items()}
    first = schemas[0]
    for client, schema in enumerate(schemas):
        if bool(schema.columns) != bool(first.columns):
            raise RunError(f"Only one of the clients 0 and {client} has a table.")
        if not first.columns and schema.shape[:-1] != first.shape[:-1]:
            raise RunError(
                f"Clients 0 and {client} have images of {first.shape} and {schema.shape}."
            )
    names = {schema.class_names for schema in schemas}
    classes = first.class_names if len(names) == 1 else distinct(sum(sorted(names), ()))
    if len(classes) > MAX_CLASSES:
        raise RunError(f"The clients have {len(classes)} classes; the limit is {MAX_CLASSES}.")
    if first.columns:
        # What one node has left empty, another may have measured.
        left_out = {name: why for name, why in left_out.items() if why != Role.EMPTY.value}
        return Description(replace(merge_columns(schemas, left_out), class_names=classes), left_out)

    lows, highs = zip(*(schema.value_range for schema in schemas), strict=True)
    crop_alike = len({schema.crop for schema in schemas}) == 1
    merged = replace(
        first,
        shape=max(schema.shape for schema in schemas),
        class_names=classes,
        value_range=(min(lows), max(highs)),
        crop=first.crop if crop_alike else (crop, crop),
        source_side=first.source_side if crop_alike else 0,
        can_turn=all(schema.can_turn for schema in schemas),
    )
    return Description(merged, left_out)
