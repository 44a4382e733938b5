"""A run's settings, and what follows from them. `fields` defines each."""

import difflib
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.settings.conflicts import check_together
from fedkanecoc.settings.files import kind_of
from fedkanecoc.settings.values import CheckedFields, pairs_in
from fedkanecoc.shares import count_outages

_MAY_CHANGE = ("dataset", "quorum")


class Settings(CheckedFields):
    """A whole run. Names are kebab-case outside Python. Build it with `Settings.parse`."""

    @classmethod
    def parse(cls, values: Mapping[str, Any], own: Collection[str] = ()) -> Self:
        """Check kebab-case `values`, naming every setting that is wrong. `own` names the settings
        that users' functions declare."""
        known = setting_names()
        problems = [_unknown(name, [*known, *own]) for name in values if name not in {*known, *own}]
        checked = {name: value for name, value in values.items() if name in known}
        extra = {name.replace("-", "_"): values[name] for name in own if name in values}
        try:
            settings = cls.model_validate(checked | extra)
        except ValidationError as invalid:
            problems += [_explain(error) for error in invalid.errors()]
        if problems:
            raise RunError("\n".join(problems))
        return settings

    @classmethod
    def stored(cls, values: Mapping[str, Any]) -> Self:
        """From `to_dict`, whose own settings were checked when the run began."""
        return cls.parse(values, own=[name for name in values if name not in setting_names()])

    def to_dict(self) -> dict[str, Any]:
        values = self.model_dump(by_alias=True)
        return {name.replace("_", "-"): value for name, value in values.items()}

    @property
    def own(self) -> dict[str, Any]:
        """The settings that users' functions declare, by their Python names."""
        return dict(self.model_extra or {})

    def options_of(self, function: Any) -> dict[str, Any]:
        """The keyword arguments to call a user's function with."""
        defaults = plugins.declared_options(function)
        return {name: self.own.get(name, default) for name, default in defaults.items()}

    @property
    def data(self) -> str:
        """The kind of `dataset`: digits, medmnist, nodes, python, npz, table, folder, or list
        (of image files)."""
        if plugins.is_reference(self.dataset):
            return "python"
        if not Path(self.dataset).is_absolute():
            return self.dataset if self.dataset in ("digits", "nodes") else "medmnist"
        kind = kind_of(Path(self.dataset))
        return "list" if kind == "table" and self.image_column else kind

    @property
    def has_image_files(self) -> bool:
        return self.data in ("folder", "list")

    @property
    def partition_kind(self) -> str:
        """The name of a built-in partition, or else csv or python."""
        if plugins.is_reference(self.partition):
            return "python"
        return "csv" if Path(self.partition).is_absolute() else self.partition

    @property
    def module(self) -> str:
        """The torch module that the model has, if any."""
        return self.stem if self.model == "kan" else self.model

    @property
    def data_name(self) -> str:
        """Without the folders, which say more about a machine than about the data."""
        return Path(self.dataset).name

    @property
    def ignored(self) -> list[str]:
        return _names_in(self.ignore_columns)

    @property
    def kept(self) -> list[str]:
        return _names_in(self.keep_columns)

    @property
    def categorical(self) -> list[str]:
        return _names_in(self.category_columns)

    @property
    def crops_by_site(self) -> tuple[tuple[str, int], ...]:
        return tuple((site, int(side)) for site, side in pairs_in(self.site_crops, ","))

    @property
    def data_by_added_site(self) -> dict[str, str]:
        return dict(pairs_in(self.added_sites, ";"))

    @property
    def dropped_sites(self) -> list[str]:
        return _names_in(self.without_sites)

    @property
    def training_clients(self) -> int:
        """`clients`, with the sites that are added, and without those that train nothing."""
        absent = len(self.dropped_sites) + bool(self.hold_out_site)
        return max(1, self.clients + len(self.data_by_added_site) - absent)

    @property
    def personal_method(self) -> str:
        """Empty if there are no personal models."""
        if self.personalize == "false" or self.mode != "federated":
            return ""
        usual = "closed-form" if self.convex else "fine-tune"
        return usual if self.personalize == "true" else self.personalize

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return tuple(int(width) for width in self.hidden.split(",") if width)

    @property
    def refinement_rounds(self) -> tuple[int, ...]:
        rounds = "" if self.why_unused("refine-after") else self.refine_after
        return tuple(int(number) for number in rounds.split(",") if number)

    @property
    def attacked_bits(self) -> tuple[int, ...]:
        bits = "" if self.why_unused("attack-bits") else self.attack_bits
        return tuple(int(bit) for bit in bits.split(",") if bit)

    @property
    def convex(self) -> bool:
        """Whether the logits are linear in the coefficients."""
        return self.kan in ("bspline", "linear") and not self.hidden and not self.module

    @property
    def closed_form(self) -> bool:
        starts_there = self.start == "closed-form" and not self.start_from
        starts_there &= self.strategy != "dp-sgd"
        return self.convex and (starts_there or self.strategy == "oneshot")

    @property
    def robust(self) -> bool:
        """Whether sums are bounded, and a robust rule combines any updates."""
        return self.aggregator != "mean" and not self.why_unused("aggregator")

    def is_masked(self, is_deployed: bool) -> bool:
        wanted = {"auto": is_deployed, "true": True, "false": False}[self.secure_aggregation]
        return wanted and self.mode == "federated"

    def outages(self, asked: int) -> tuple[int, int]:
        """Of so many clients, how many are made to drop out, and how many to fail in all. One is
        always left."""
        return count_outages(asked, self.dropout, self.stragglers)

    def why_unused(self, name: str) -> str | None:
        """The other setting, if any, that leaves the one called `name` without effect."""
        if name not in setting_names():
            return None if name.replace("-", "_") in self.own else "no part of this run declares it"
        reasons = (condition(self) for condition in describe(name)["conditions"])
        return next(filter(None, reasons), None)

    def without_unused(self) -> Self:
        """With the default of each setting that has no effect."""
        unused = filter(self.why_unused, setting_names())
        return self.model_copy(update={n.replace("-", "_"): describe(n)["default"] for n in unused})

    def effective(self) -> dict[str, Any]:
        """The settings that decide what a run means, wherever it runs."""
        return {
            name: value
            for name, value in self.to_dict().items()
            if name not in setting_names() or describe(name)["group"] != "Machine"
            if name not in ("preset", "data-dir", "timeout") and not self.why_unused(name)
        }

    def fixed(self) -> dict[str, Any]:
        """Those that a run must keep when it is resumed. Its data may move."""
        return {k: v for k, v in self.effective().items() if k not in _MAY_CHANGE}

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        check_together(self)
        return self


@cache
def setting_names() -> tuple[str, ...]:
    return tuple(str(field.alias) for field in Settings.model_fields.values())


def describe(name: str) -> dict[str, Any]:
    """The `type`, `default`, `help`, `group` and `conditions` of a setting."""
    field = Settings.model_fields[name.replace("-", "_")]
    assert isinstance(field.json_schema_extra, dict)
    facts = {"type": field.annotation, "default": field.default, "help": field.description}
    return facts | field.json_schema_extra


def _names_in(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]


def _explain(error: Mapping[str, Any]) -> str:
    message: str = error["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if not error["loc"]:
        return f"{message}."
    return f"{error['loc'][0]} = {error['input']!r}: {message}."


def _unknown(name: str, known: list[str]) -> str:
    close = difflib.get_close_matches(name.lower(), known, n=1)
    return f"{name}: no such setting." + (f" Did you mean {close[0]}?" if close else "")
