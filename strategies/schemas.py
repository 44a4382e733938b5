"""Learning from deployed nodes what their data looks like, when the server holds none."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from flwr.app import ConfigRecord, Message, MessageType, RecordDict
from pydantic import TypeAdapter

from fedkanecoc import messages as keys
from fedkanecoc.data.names import MAX_CLASSES, distinct, plain
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from strategies.exchange import Link
from strategies.quorum import Nodes, Quorum


def ask_schema(link: Link, nodes: Sequence[int], config: ConfigRecord) -> Schema:
    """All must answer, or the classes of one might be missing from the codebook."""
    kind, content = f"{MessageType.QUERY}.{keys.SCHEMA}", RecordDict({keys.CONFIG: config})

    def send(asked: Nodes) -> Iterator[Message]:
        return link.exchange([Message(content, n, kind, group_id="0") for n in asked.values()], 1)

    def read(client: int, reply: RecordDict) -> Schema:
        return TypeAdapter(Schema).validate_json(str(reply[keys.CONFIG][keys.SCHEMA]))

    everyone = dict(enumerate(nodes))
    quorum = Quorum(1, lambda _: None, patience=link.timeout)
    answers = quorum.answers(0, everyone, send(everyone), read, send)
    return merge([schema for _, schema in answers])


def merge(schemas: Sequence[Schema]) -> Schema:
    """All classes, all channels, and the widest range of values."""
    first = schemas[0]
    for client, schema in enumerate(schemas):
        if odd := set(map(plain, schema.columns)) ^ set(map(plain, first.columns)):
            raise RunError(f"Only one of the clients 0 and {client} has the column {min(odd)!r}.")
        if schema.shape[:2] != first.shape[:2]:
            raise RunError(
                f"Clients 0 and {client} have images of {first.shape} and {schema.shape}."
            )
    names = {schema.class_names for schema in schemas}
    classes = first.class_names if len(names) == 1 else distinct(sum(sorted(names), ()))
    if len(classes) > MAX_CLASSES:
        raise RunError(f"The clients have {len(classes)} classes; the limit is {MAX_CLASSES}.")
    lows, highs = zip(*(schema.value_range for schema in schemas), strict=True)
    shape = max(schema.shape for schema in schemas)
    return replace(first, shape=shape, class_names=classes, value_range=(min(lows), max(highs)))
