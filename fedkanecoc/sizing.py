"""Making a model small enough that its sums fit a slow link, or do not give the rows away.

With fewer rows than unknowns, a Gram matrix spells the rows out. With a few times as many, it still
hints at who is among them. At ten rows an unknown, that hint is little better than a guess.
"""

from bisect import bisect_right
from collections.abc import Callable, Iterator
from dataclasses import replace

from fedkanecoc.models.design import count_columns
from fedkanecoc.models.spec import ModelSpec

_ROWS_PER_UNKNOWN = 10
# With fewer unknowns a model of images learns little, so a very small study gets more of them.
_FEWEST_UNKNOWNS, _FEWEST_ROWS_PER_UNKNOWN = 32, 5
_FEWEST_CURVED = 320  # features; with fewer, more straight ones are worth more than the bends


def unknowns_for(rows: int, rows_per_unknown: float) -> int:
    """How many to aim at. `rows_per_unknown` is the least that the nodes allow."""
    usual = max(rows / _ROWS_PER_UNKNOWN, min(_FEWEST_UNKNOWNS, rows / _FEWEST_ROWS_PER_UNKNOWN))
    return max(2, int(min(usual, rows / rows_per_unknown)))


def sized(spec: ModelSpec, unknowns: int) -> ModelSpec:
    """The richest single layer with no more unknowns, or else the plainest that there is. A table
    keeps all its columns."""
    for candidate in _ever_plainer(spec, unknowns):
        if count_columns(candidate) <= unknowns:
            break
    return candidate


def sized_to_cost(spec: ModelSpec, cost: Callable[[ModelSpec], int], most: float) -> ModelSpec:
    """The richest that costs no more than `most`, or else the plainest."""
    unknowns = range(_FEWEST_UNKNOWNS, count_columns(spec) + 1)
    affordable = bisect_right(unknowns, most, key=lambda count: cost(sized(spec, count)))
    return sized(spec, unknowns.start + max(affordable - 1, 0))


def _ever_plainer(spec: ModelSpec, unknowns: int) -> Iterator[ModelSpec]:
    yield spec
    has_features = not (spec.columns or spec.reads_pixels)
    if spec.kan == "bspline":
        for grid in range(spec.grid - 1, 0, -1):
            yield replace(spec, grid=grid)
        plainest = replace(spec, grid=1)
        curved = spec.inputs * unknowns // count_columns(plainest)
        if has_features and curved >= _FEWEST_CURVED:
            yield _with_features(plainest, curved)
    straight = replace(spec, kan="linear")
    yield _with_features(straight, unknowns - 1) if has_features else straight


def _with_features(spec: ModelSpec, count: int) -> ModelSpec:
    """The filter bank and the backbone keep their proportions."""
    count = min(count, spec.inputs)
    of_filters, backbone = spec.feature_count * count // spec.inputs, spec.backbone
    if backbone:
        backbone = backbone._replace(features=count - of_filters)
    return replace(spec, feature_count=of_filters, backbone=backbone)
