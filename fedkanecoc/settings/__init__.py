"""A run's settings, and what follows from them. `fields` defines each."""

import difflib
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError, model_validator

from fedkanecoc.errors import RunError
from fedkanecoc.settings.conflicts import check_together
from fedkanecoc.settings.values import CheckedFields

FILE_KINDS = {".npz": "npz", ".csv": "table", ".tsv": "table", ".txt": "table"}
FEWEST_ROBUST_UPDATES = 3  # of two, no rule can tell the bad one


class Settings(CheckedFields):
    """A whole run. Names are kebab-case outside Python. Build it with `Settings.parse`."""

    @classmethod
    def parse(cls, values: Mapping[str, Any]) -> Self:
        """Check kebab-case `values`, naming every setting that is wrong."""
        try:
            return cls.model_validate(values)
        except ValidationError as invalid:
            raise RunError("\n".join(_explain(error) for error in invalid.errors())) from None

    def to_dict(self) -> dict[str, Any]:
        return self.model_dump(by_alias=True)

    @property
    def data(self) -> str:
        """The kind of `dataset`: digits, medmnist, nodes, npz, table or folder."""
        if not (path := Path(self.dataset)).is_absolute():
            return self.dataset if self.dataset in ("digits", "nodes") else "medmnist"
        return FILE_KINDS.get(path.suffix.lower(), "folder")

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
    def hidden_widths(self) -> tuple[int, ...]:
        return tuple(int(width) for width in self.hidden.split(",") if width)

    @property
    def refinement_rounds(self) -> tuple[int, ...]:
        rounds = "" if self.why_unused("refine-after") else self.refine_after
        return tuple(int(number) for number in rounds.split(",") if number)

    @property
    def attacked_bits(self) -> tuple[int, ...]:
        return tuple(int(bit) for bit in self.attack_bits.split(",") if bit)

    @property
    def convex(self) -> bool:
        """Whether the logits are linear in the coefficients."""
        return self.kan in ("bspline", "linear") and not self.hidden

    @property
    def closed_form(self) -> bool:
        return self.convex and (self.start == "closed-form" or self.strategy == "oneshot")

    @property
    def robust(self) -> bool:
        """Whether there are rounds, and a robust rule combines their updates."""
        return self.aggregator != "mean" and not self.why_unused("aggregator")

    def outages(self, asked: int) -> tuple[int, int]:
        """Of so many clients, how many are made to drop out, and how many to fail in all. One is
        always left."""
        drops, absent = self.dropout, self.dropout + self.stragglers
        return min(round(drops * asked), asked - 1), min(round(absent * asked), asked - 1)

    def why_unused(self, name: str) -> str | None:
        """The other setting, if any, that leaves the one called `name` without effect."""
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
            if describe(name)["group"] != "Machine"
            if name not in ("preset", "data-dir", "timeout") and not self.why_unused(name)
        }

    def fixed(self) -> dict[str, Any]:
        """Those that a run must keep when it is resumed. Its data may move."""
        return {k: v for k, v in self.effective().items() if k not in ("dataset", "quorum")}

    @model_validator(mode="after")
    def _is_possible(self) -> Self:
        check_together(self)
        return self


def sample_size(clients: int, participation: float) -> int:
    return max(1, round(participation * clients))


def setting_names() -> list[str]:
    return [str(field.alias) for field in Settings.model_fields.values()]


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
    name = str(error["loc"][0])
    if error["type"] == "extra_forbidden":
        close = difflib.get_close_matches(name.lower(), setting_names(), n=1)
        return f"{name}: no such setting." + (f" Did you mean {close[0]}?" if close else "")
    return f"{name} = {error['input']!r}: {message}."
