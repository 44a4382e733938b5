"""Learning from deployed nodes what their data looks like, when the server holds none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

from flwr.app import ConfigRecord, Message, RecordDict
from pydantic import TypeAdapter

from fedkanecoc.data.names import MAX_CLASSES, distinct, plain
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


def describe_nodes(federation: FlowerFederation, crop: int = 0) -> Description:
    """All must answer, or the classes of one might be missing from the codebook."""
    content = RecordDict({wire.CONFIG: ConfigRecord(dict(federation.config))})
    grid, nodes, timeout = federation.grid, federation.nodes, federation.conditions.timeout

    def ask(clients: Sequence[int]) -> Iterator[Description | Failure]:
        messages = {client: Message(content, nodes[client], wire.DESCRIBE) for client in clients}
        return map(_read, exchange_messages(grid, messages, window=len(nodes), timeout=timeout))

    replies = Quorum().replies(0, range(len(nodes)), ask, patience=timeout)
    return merge([description for _, description in replies], crop)


def _read(reply: RecordDict | Failure) -> Description | Failure:
    if isinstance(reply, Failure):
        return reply
    try:
        schema, left_out = (str(reply[wire.CONFIG][key]) for key in (wire.SCHEMA, wire.LEFT_OUT))
        return Description(
            TypeAdapter(Schema).validate_json(schema),
            TypeAdapter(dict[str, str]).validate_json(left_out),
        )
    except (KeyError, ValueError) as error:
        return Failure(f"its reply is incomplete or unreadable ({error})")


def merge(descriptions: Sequence[Description], crop: int = 0) -> Description:
    """All classes, all channels, the widest range of values, and the columns that no node leaves
    out. If the nodes crop differently, the model gets the run's `crop`."""
    schemas = [description.schema for description in descriptions]
    left_out = {name: why for each in descriptions for name, why in each.left_out.items()}
    unwanted, first = set(map(plain, left_out)), schemas[0]
    for client, schema in enumerate(schemas):
        if odd := (set(map(plain, schema.columns)) ^ set(map(plain, first.columns))) - unwanted:
            raise RunError(f"Only one of the clients 0 and {client} has the column {min(odd)!r}.")
        if not first.columns and schema.shape[:2] != first.shape[:2]:
            raise RunError(
                f"Clients 0 and {client} have images of {first.shape} and {schema.shape}."
            )
    names = {schema.class_names for schema in schemas}
    classes = first.class_names if len(names) == 1 else distinct(sum(sorted(names), ()))
    if len(classes) > MAX_CLASSES:
        raise RunError(f"The clients have {len(classes)} classes; the limit is {MAX_CLASSES}.")
    lows, highs = zip(*(schema.value_range for schema in schemas), strict=True)
    columns = tuple(name for name in first.columns if plain(name) not in unwanted)
    if first.columns and not columns:
        raise RunError("Each column is left out by one of the clients.")
    crop_alike = len({schema.crop for schema in schemas}) == 1
    merged = replace(
        first,
        shape=(len(columns),) if columns else max(schema.shape for schema in schemas),
        class_names=classes,
        value_range=(min(lows), max(highs)),
        crop=first.crop if crop_alike else (crop, crop),
        source_side=first.source_side if crop_alike else 0,
        can_turn=all(schema.can_turn for schema in schemas),
        columns=columns,
    )
    return Description(merged, left_out)
