"""Groups of rows that must stay together: a patient's, and copies of one example."""

import numpy as np


def link(*keys: np.ndarray) -> np.ndarray:
    """A group for each row. Rows that agree in any of the keys are in one, also by way of other
    rows. Groups are numbered in the order of their first rows."""
    components = keys[0] if len(keys) == 1 else _connected(keys)
    return np.unique(_first_alike(components), return_inverse=True)[1]


def _connected(keys: tuple[np.ndarray, ...]) -> np.ndarray:
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows = np.arange(len(keys[0]))
    firsts = np.concatenate([_first_alike(key) for key in keys])
    links = np.ones(len(firsts)), (np.tile(rows, len(keys)), firsts)
    return connected_components(coo_array(links, (len(rows), len(rows))), directed=False)[1]


def representatives(groups: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """For each group, a row of its rarest class. Dealing groups by those labels spreads the rare
    classes."""
    order = np.lexsort((labels, np.bincount(labels)[labels], groups))
    return order[np.unique(groups[order], return_index=True)[1]]


def rows_by_owner(owners: np.ndarray, count: int = 0) -> list[np.ndarray]:
    """The row numbers of each of at least `count` owners, ascending."""
    return np.split(owners.argsort(kind="stable"), np.bincount(owners, None, count).cumsum()[:-1])


def _first_alike(key: np.ndarray) -> np.ndarray:
    _, firsts, which = np.unique(key, return_index=True, return_inverse=True)
    return firsts[which]
