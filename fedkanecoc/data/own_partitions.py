"""A partition that the user brings: a CSV file, a function, or a flwr-datasets partitioner."""

import copy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.data.groups import rows_by_owner
from fedkanecoc.data.names import distinct, numbered, plain
from fedkanecoc.data.splits import Split
from fedkanecoc.data.tables.sheets import read_whole_sheet
from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings

ROW, CLIENT = "row", "client"  # the columns of a partition's CSV file


def load_shards(train: Split, settings: Settings) -> list[np.ndarray]:
    """The row numbers of each client, ascending. Rows may be left out, and none is used twice."""
    with plugins.blaming(f"partition: cannot use {settings.partition}"):
        if settings.partition_kind == "csv":
            return _read(Path(settings.partition), row_names(train, settings))
        shards = plugins.load(settings.partition)
        if callable(shards):
            rng, options = generator(settings.seed, "partition"), settings.options_of(shards)
            shards = shards(train.classes.copy(), settings.clients, rng, **options)
        if hasattr(shards, "load_partition"):
            shards = _from_partitioner(shards, train)
        if isinstance(shards, Mapping):  # by client
            shards = shards.values()
        return _checked([np.asarray(shard) for shard in shards], len(train.labels))


def row_names(train: Split, settings: Settings) -> list[str]:
    """What a CSV file calls each training row: its image file, or its position in the data."""
    if settings.data == "folder":
        return list(np.asarray(train.names))
    assert train.positions is not None
    return list(map(str, train.positions))


def _read(path: Path, names: list[str]) -> list[np.ndarray]:
    """Lines about rows of other splits are passed over. An empty client leaves its row out."""
    sheet = read_whole_sheet(path, [ROW, CLIENT])
    owner_of: dict[str, str] = {}
    for row, client in zip(sheet.cells(ROW), sheet.cells(CLIENT), strict=True):
        if owner_of.setdefault(_key(row), client) != client:
            raise RunError(f"it gives the row {row} to two clients")
    absent = [name for name in names if _key(name) not in owner_of]
    if absent:
        raise RunError(f"it has no line for {len(absent):,} training rows, such as {absent[0]}")
    owners = np.array([owner_of[_key(name)] for name in names])
    used = np.flatnonzero(owners != "")
    if not len(used):
        raise RunError("it gives no training row to any client")
    clients = numbered(owners[used], distinct(owners[used]))
    return [used[rows] for rows in rows_by_owner(clients)]


def _key(row_name: str) -> str:
    """A spreadsheet may save 7 as 7.0, and a name like a formula has an apostrophe before it."""
    is_path = "/" in row_name or "\\" in row_name
    return row_name.replace("\\", "/").removeprefix("'") if is_path else plain(row_name)


def _from_partitioner(partitioner: Any, train: Split) -> list[list[int]]:
    import datasets

    columns = {"label": train.classes, "site": train.sites, "patient": train.patients}
    table = {name: values for name, values in columns.items() if values is not None}
    partitioner = copy.deepcopy(partitioner)  # each takes a data set only once
    partitioner.dataset = datasets.Dataset.from_dict({ROW: range(len(train.labels)), **table})
    return [partitioner.load_partition(n)[ROW][:] for n in range(partitioner.num_partitions)]


def _checked(shards: list[np.ndarray], rows: int) -> list[np.ndarray]:
    for client, shard in enumerate(shards):
        if not shard.size:
            raise RunError(f"it gives client {client} no rows")
        if (
            shard.ndim != 1
            or shard.dtype.kind not in "iu"
            or shard.min() < 0
            or shard.max() >= rows
        ):
            raise RunError(f"it should give each client a list of row numbers from 0 to {rows - 1}")
    if not shards:
        raise RunError("it gives no clients")
    uses = np.bincount(np.concatenate(shards).astype(np.int64))
    if uses.max() > 1:
        raise RunError(f"it gives the row {uses.argmax()} out {uses.max()} times")
    return [np.sort(shard).astype(np.int64) for shard in shards]
