"""Splitting training rows over clients. Each row is used once and no client is empty."""

import heapq

import numpy as np

from fedkanecoc.data.groups import link, representatives, rows_by_owner
from fedkanecoc.data.own_partitions import load_shards
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings


def make_shards(train: Split, settings: Settings) -> list[np.ndarray]:
    """The row numbers of each client, ascending. A patient's rows go to one client."""
    if settings.partition_kind in ("csv", "python"):
        return load_shards(train, settings)
    if settings.partition == "natural":
        if train.sites is None:
            raise RunError(
                "partition: natural needs sites, from site-column, a level of folders, or "
                "train_sites in an npz file."
            )
        return rows_by_owner(train.sites)
    patients = train.patients if settings.split_by == "group" else None
    groups = np.arange(len(train.labels)) if patients is None else link(patients)
    labels = train.classes[representatives(groups, train.classes)]
    if settings.clients > len(labels):
        raise RunError(
            f"clients: {settings.clients} is more than the {len(labels)} training "
            f"{'rows' if patients is None else 'patients'}."
        )
    owners = np.empty(len(labels), int)
    for client, shard in enumerate(_draw_shards(labels, settings)):
        owners[shard] = client
    return rows_by_owner(owners[groups])


def _draw_shards(labels: np.ndarray, settings: Settings) -> list[np.ndarray]:
    clients = settings.clients
    rng = generator(settings.seed, "partition")
    rows = rng.permutation(len(labels))
    by_class = [rows[labels[rows] == label] for label in np.unique(labels)]
    concentration = np.full(clients, settings.alpha)

    # Every scheme is a list of row groups, and for each group a share per client.
    match settings.partition:
        case "iid":
            groups, shares = [rows], np.ones((1, clients))
        case "quantity":
            groups, shares = [rows], rng.dirichlet(concentration, 1)
        case "dirichlet":
            groups, shares = by_class, rng.dirichlet(concentration, len(by_class))
        case "classes":
            groups, shares = by_class, _deal_classes(by_class, settings, rng)

    pieces = [_cut(group, share) for group, share in zip(groups, shares, strict=True)]
    shards = [np.concatenate(parts) for parts in zip(*pieces, strict=True)]
    _feed_empty(shards, rng)
    return shards


def _cut(rows: np.ndarray, shares: np.ndarray) -> list[np.ndarray]:
    ends = np.floor(np.cumsum(shares) * len(rows) / shares.sum() + 0.5)
    return np.split(rows, ends[:-1].astype(int))


def _deal_classes(
    by_class: list[np.ndarray], settings: Settings, rng: np.random.Generator
) -> np.ndarray:
    """Who holds what, classes x clients. Each client in turn takes the least held classes."""
    classes, clients, each = len(by_class), settings.clients, settings.classes_per_client
    if each > classes:
        raise RunError(f"classes-per-client: {each} is more than the {classes} classes.")
    if each * clients < classes:
        raise RunError(
            f"classes-per-client: {clients} clients with {each} each cannot hold all "
            f"{classes} classes. Raise it, or clients."
        )
    holds = np.zeros((classes, clients))
    holders = np.zeros(classes)
    for client in range(clients):
        taken = np.argsort(holders + rng.random(classes))[:each]
        holds[taken, client] = 1
        holders[taken] += 1
    if any(len(rows) < count for rows, count in zip(by_class, holders, strict=True)):
        raise RunError(
            "classes-per-client: a class has fewer rows than clients to hold it. "
            "Lower it, or clients."
        )
    return holds


def _feed_empty(shards: list[np.ndarray], rng: np.random.Generator) -> None:
    """Give each empty shard one row of the largest. Redrawing would never end at a small alpha."""
    largest = [(-len(shard), client) for client, shard in enumerate(shards)]
    heapq.heapify(largest)
    for client in [client for client, shard in enumerate(shards) if not len(shard)]:
        size, donor = largest[0]
        heapq.heapreplace(largest, (size + 1, donor))
        gift = rng.integers(-size, size=1)
        shards[client], shards[donor] = shards[donor][gift], np.delete(shards[donor], gift)
