"""From a sweep's TOML and flags to its cells, all checked before any of them runs."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from simulations.configuration import PRESETS, preset_names, read_source, read_toml, resolve
from simulations.reports.scores import SCORE_NAMES

SWEEP_PRESETS = PRESETS / "sweeps"
VARIANT = "variant"
MAX_CELLS = 20_000


@dataclass(frozen=True)
class Cell:
    """One run. `place` is its value on each of the sweep's axes."""

    place: dict[str, Any]
    settings: Settings

    @cached_property
    def labels(self) -> dict[str, str]:
        """`place` as text; empty on an axis that has no effect on this run."""
        return {
            axis: "" if axis != VARIANT and self.settings.why_unused(axis) else _text(value)
            for axis, value in self.place.items()
        }

    @cached_property
    def name(self) -> str:
        """Of its folder. Cells that differ only in settings without effect share one."""
        parts = (
            text if axis == VARIANT else f"{axis}-{text}"
            for axis, text in self.labels.items()
            if text
        )
        return "_".join(re.sub(r"[^\w.+]+", "-", part).lower() for part in parts)


@dataclass(frozen=True)
class Plan:
    name: str
    metric: str  # the one in the figure
    shared: dict[str, Any]  # the explicit settings that no axis changes
    cells: list[Cell]

    @property
    def axes(self) -> list[str]:
        """All but the seed, which is averaged over."""
        return [axis for axis in self.cells[0].place if axis != "seed"]

    @cached_property
    def runs(self) -> list[Cell]:
        """A cell per folder, seed by seed, so that a sweep cut short has whole tables."""
        distinct = {cell.name: cell for cell in self.cells}
        return sorted(distinct.values(), key=lambda cell: cell.settings.seed)

    def unused_notes(self) -> list[str]:
        """A line for each setting that was given or varied, and has no effect on any cell."""
        return [
            f"{name} has no effect, because {self.cells[0].settings.why_unused(name)}."
            for name in (*self.shared, *self.axes)
            if name != VARIANT and all(cell.settings.why_unused(name) for cell in self.runs)
        ]

    def default_folder(self) -> Path:
        """The same for the same command, which therefore goes on where it stopped."""
        shared = {name: value for name, value in self.shared.items() if name != "workers"}
        mark = zlib.crc32(json.dumps(shared, sort_keys=True, default=str).encode())
        return Path("runs", f"{self.name}-{mark:08x}")


def read_sweep(source: str | None) -> dict[str, Any]:
    """A sweep's preset, or whatever a single run could start from."""
    if source in (sweeps := preset_names(SWEEP_PRESETS)):
        return read_toml(SWEEP_PRESETS / f"{source}.toml")
    if source and source not in preset_names() and not source.lower().endswith(".toml"):
        names = ", ".join(sweeps + preset_names())
        raise RunError(f"{source!r} is neither a .toml file nor one of {names}.")
    return read_source(source)


def make_plan(
    name: str,
    document: Mapping[str, Any],
    flags: Mapping[str, Any],
    seeds: int | None = None,
    only: Sequence[str] = (),
) -> Plan:
    """Flags beat a variant's settings, which beat `[vary]`'s, which beat the top level's."""
    shared = dict(document)
    metric = shared.pop("metric", "balanced_accuracy")
    if metric not in list(SCORE_NAMES):
        raise RunError(f"metric = {metric!r}: choose from {', '.join(SCORE_NAMES)}.")
    vary = _table(shared.pop("vary", {}), "vary", list, "a list of values, like grid = [3, 5]")
    variants = _table(shared.pop("variants", {}), "variants", dict, "a table of settings")
    for key, value in shared.items():
        if isinstance(value, list) and key not in ("hidden", "refine-after", "attack-bits"):
            raise RunError(f"{key}: a list of values to try belongs under [vary].")
    if unknown := set(only) - set(variants):
        raise RunError(f"variant: no {min(unknown)!r} here; choose from {list(variants)}.")
    for label, own in variants.items():
        if clash := own.keys() & {*vary, "seed"}:
            raise RunError(f"{min(clash)}: it is varied, so the variant {label!r} cannot set it.")
    if seeds and "seed" in flags:
        raise RunError("seeds: give either --seed or --seeds.")

    axes = {axis: values for axis, values in vary.items() if axis not in flags}
    shared |= flags
    seed_values = axes.pop("seed", [shared.pop("seed", 0)])
    if variants:
        axes[VARIANT] = [label for label in variants if label in (only or variants)]
    axes["seed"] = range(seeds) if seeds else seed_values
    if (size := prod(map(len, axes.values()))) > MAX_CELLS:
        raise RunError(f"The sweep would have {size:,} cells; the limit is {MAX_CELLS:,}.")

    cells = []
    for values in product(*axes.values()):
        place = dict(zip(axes, values, strict=True))
        varied = {axis: value for axis, value in place.items() if axis in (*vary, "seed")}
        settings = resolve(shared | varied | variants.get(place.get(VARIANT, ""), {}) | dict(flags))
        cells.append(Cell(place | {axis: settings.to_dict()[axis] for axis in varied}, settings))
    _check_distinct(cells)
    return Plan(name, metric, shared, cells)


def _table(table: Any, name: str, kind: type, wanted: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise RunError(f"{name}: should be a table, under the line [{name}].")
    for key, value in table.items():
        if not key.strip() or not isinstance(value, kind) or value == []:
            raise RunError(f"{name}: {key!r} should be a name with {wanted}.")
    return table


def _check_distinct(cells: list[Cell]) -> None:
    """A repeated seed would count twice in a mean, and two runs cannot share a folder."""
    places: set[tuple[Any, ...]] = set()
    labels: dict[str, dict[str, str]] = {}
    for cell in cells:
        place = tuple(cell.place.values())
        if place in places or labels.setdefault(cell.name, cell.labels) != cell.labels:
            raise RunError(f"Two cells would both be {cell.name}. Remove or rename the repeat.")
        places.add(place)


def _text(value: Any) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value) or "none"
