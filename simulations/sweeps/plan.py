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

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, setting_names
from simulations.configuration import PRESETS, preset_names, read_source, read_toml, resolve
from simulations.reports.scores import SCORE_NAMES

SWEEP_PRESETS = PRESETS / "sweeps"
VARIANT = "variant"
MAX_CELLS = 20_000
SUMMARY_COLUMNS = ("parameters", "metric", "score", "mean", "sd", "n", "gap", "axis", "baseline")


@dataclass(frozen=True)
class Cell:
    """One run. `place` is its value on each of the sweep's axes. On the `named_axes`, such as the
    variants, a value is the name of a group of settings."""

    place: dict[str, Any]
    settings: Settings
    named_axes: frozenset[str] = frozenset()

    @cached_property
    def labels(self) -> dict[str, str]:
        """`place` as text; empty on an axis that has no effect on this run."""
        return {axis: self.text(axis) if self.has_effect(axis) else "" for axis in self.place}

    def text(self, axis: str) -> str:
        return self.place[axis] if axis in self.named_axes else _as_label(self.place[axis])

    @property
    def place_but_mode(self) -> tuple[Any, ...]:
        """The same for the centralized, federated and local run of one comparison."""
        return tuple(value for axis, value in self.place.items() if axis != "mode")

    def has_effect(self, axis: str) -> bool:
        return axis in self.named_axes or not self.settings.why_unused(axis)

    @cached_property
    def name(self) -> str:
        """Of its folder. Cells that differ only in settings without effect share one."""
        parts = (
            text if axis in self.named_axes else f"{axis}-{text}"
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
    averaged_axis: str = ""  # whose values are parts of one estimate, as folds are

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
            if not any(cell.has_effect(name) for cell in self.runs)
        ]

    def title(self, labels: Mapping[str, str]) -> str:
        """Some of a cell's labels, in words."""
        plain = {*self.cells[0].named_axes, "mode", "model", "strategy"}
        return ", ".join(
            text if axis in plain else f"{axis} = {text}" for axis, text in labels.items() if text
        )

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
    """Flags beat a variant's settings, which beat `[vary]`'s, which beat the top level's. Under
    `[vary]`, an axis is a setting's list of values, or a table of named groups of settings."""
    shared = dict(document)
    metric = shared.pop("metric", "balanced_accuracy")
    if metric not in list(SCORE_NAMES):
        raise RunError(f"metric = {metric!r}: choose from {', '.join(SCORE_NAMES)}.")
    vary = _table(
        shared.pop("vary", {}), "vary", list | dict, "a list of values, like grid = [3, 5]"
    )
    named = {axis: groups for axis, groups in vary.items() if isinstance(groups, dict)}
    lists = {axis: values for axis, values in vary.items() if axis not in named}
    _check_axes(shared, lists, named)
    variants = _groups(shared.pop("variants", {}), "variants", lists)
    if unknown := set(only) - set(variants):
        raise RunError(f"variant: no {min(unknown)!r} here; choose from {list(variants)}.")
    if variants:
        named[VARIANT] = {
            label: variants[label] for label in variants if label in (only or variants)
        }
    if seeds and "seed" in flags:
        raise RunError("seeds: give either --seed or --seeds.")

    axes = {axis: list(values) for axis, values in (vary | named).items() if axis not in flags}
    shared |= flags
    seed_values = axes.pop("seed", [shared.pop("seed", 0)])
    axes["seed"] = list(range(seeds)) if seeds else seed_values
    size = prod(map(len, axes.values()))
    if size > MAX_CELLS:
        raise RunError(f"The sweep would have {size:,} cells; the limit is {MAX_CELLS:,}.")
    places = [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]
    cells = _cells(places, shared, named, flags)
    _check_distinct(cells)
    return Plan(name, metric, shared, cells)


def _cells(
    places: list[dict[str, Any]],
    shared: Mapping[str, Any],
    named: Mapping[str, Mapping[str, Any]],
    flags: Mapping[str, Any],
) -> list[Cell]:
    """A setting of a user's own need be declared in only some of the cells."""
    cells: list[Cell] = []
    given: set[str] = set()
    declared: set[str] = set()
    for place in places:
        varied = {axis: value for axis, value in place.items() if axis not in named}
        values = {**shared, **varied}
        for axis in named:
            values |= named[axis][place[axis]]
        settings = resolve(values | dict(flags), spare=values.keys())
        checked = settings.to_dict()
        given |= values.keys()
        declared |= checked.keys()
        place = place | {axis: checked[axis] for axis in varied if axis in checked}
        cells.append(Cell(place, settings, frozenset(named)))
    Settings.parse(dict.fromkeys(sorted(given - declared)), declared - set(setting_names()))
    return cells


def _check_axes(
    shared: Mapping[str, Any], lists: Mapping[str, Any], named: Mapping[str, Any]
) -> None:
    for key, value in shared.items():
        if isinstance(value, list) and key not in ("hidden", "refine-after", "attack-bits"):
            raise RunError(f"{key}: a list of values to try belongs under [vary].")
    for axis, groups in named.items():
        if axis in (*setting_names(), VARIANT, *SUMMARY_COLUMNS):
            raise RunError(f"vary: {axis!r} is taken, so give this table of groups another name.")
        _groups(groups, f"vary.{axis}", lists)


def _groups(table: Any, name: str, lists: Mapping[str, Any]) -> dict[str, Any]:
    """Named groups of settings."""
    for label, group in _table(table, name, dict, "a table of settings").items():
        if clash := group.keys() & {*lists, "seed"}:
            raise RunError(f"{min(clash)}: it is varied, so the variant {label!r} cannot set it.")
    return table


def _table(table: Any, name: str, kind: Any, wanted: str) -> dict[str, Any]:
    if not isinstance(table, dict):
        raise RunError(f"{name}: should be a table, under the line [{name}].")
    for key, value in table.items():
        is_empty_axis = name == "vary" and not value
        if not key.strip() or not isinstance(value, kind) or is_empty_axis:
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


def _as_label(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return plugins.short_name(str(value)) or "none"
