"""The categories of a table's text columns. A model knows those that its clients train on."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np

from fedkanecoc.data.names import distinct, plain
from fedkanecoc.data.tables.missing import MISSING
from fedkanecoc.errors import RunError
from fedkanecoc.schema import ColumnType, Schema

FEWEST_ROWS = 3  # of a category. Fewer teach nothing, and its name could point to a patient
MOST_CATEGORIES = 100  # of a column; the commonest are kept


def category_codes(texts: Iterable[str], categories: Sequence[str]) -> np.ndarray:
    """Each text's place among the categories, or NaN if it is missing. Any other text gets a
    negative number of its own, so that different rows stay different."""
    places = {plain(name): place for place, name in enumerate(categories)}
    codes: dict[str, float] = {}

    def code_of(text: str) -> float:
        if text not in codes:
            key = plain(text)
            unknown = -1 - zlib.crc32(key.encode(errors="replace"))
            codes[text] = np.nan if text.lower() in MISSING else places.get(key, unknown)
        return codes[text]

    return np.array(list(map(code_of, texts)), np.float64)


def as_seen_in(rows: np.ndarray, schema: Schema) -> Schema:
    """With the categories that these rows have often enough, and with which columns have gaps."""
    types = []
    for values, column in zip(rows.T, schema.types, strict=True):
        is_missing = np.isnan(values)
        if column.kind == "category":
            counts = np.bincount(values[values >= 0].astype(int), minlength=len(column.categories))
            commonest = np.argsort(-counts, kind="stable")[:MOST_CATEGORIES]
            kept = [column.categories[c] for c in sorted(commonest) if counts[c] >= FEWEST_ROWS]
            column = column._replace(categories=tuple(kept))
        types.append(column._replace(has_missing=bool(is_missing.any())))
    return schema.with_types(types)


def recoded(rows: np.ndarray, before: Schema, after: Schema) -> np.ndarray:
    """From the codes of one schema's categories to those of another's."""
    rows = rows.copy()
    for values, old, new in zip(rows.T, before.types, after.types, strict=True):
        if old.categories != new.categories:
            known = values >= 0
            values[known] = category_codes(old.categories, new.categories)[
                values[known].astype(int)
            ]
    return rows


def merge_columns(schemas: Sequence[Schema], left_out: Iterable[str]) -> Schema:
    """The first schema, with the columns of all but those `left_out`, and all their categories."""
    unwanted = set(map(plain, left_out))
    names: dict[str, str] = {}
    types: dict[str, dict[int, ColumnType]] = {}
    for client, schema in enumerate(schemas):
        for name, column in zip(schema.columns, schema.types, strict=True):
            if plain(name) not in unwanted:
                names.setdefault(plain(name), name)
                types.setdefault(plain(name), {})[client] = column
    if not names:
        raise RunError("Each column is left out by one of the clients.")

    merged = replace(schemas[0], shape=(len(names),), columns=tuple(names.values()))
    return merged.with_types([_merged(names[key], types[key], len(schemas)) for key in names])


def _merged(name: str, by_client: dict[int, ColumnType], clients: int) -> ColumnType:
    kinds = {column.kind: client for client, column in by_client.items()}
    if len(kinds) > 1:
        found = " and ".join(f"a {kind} at client {client}" for kind, client in kinds.items())
        raise RunError(f"The column {name!r} holds {found}. Mend it, or put it in ignore-columns.")
    units = sorted({column.unit for column in by_client.values()} - {""})
    if len(units) > 1:
        raise RunError(f"The clients have the column {name!r} in {' and in '.join(units)}.")
    columns, is_optional = by_client.values(), len(by_client) < clients
    return ColumnType(
        next(iter(kinds)),
        distinct(category for column in columns for category in column.categories),
        has_missing=is_optional or any(column.has_missing for column in columns),
        is_optional=is_optional,
        unit="".join(units),
    )
