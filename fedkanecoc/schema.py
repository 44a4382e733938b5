"""What examples and labels look like. A model carries it, and so can read raw files."""

import json
from collections.abc import Iterable
from dataclasses import KW_ONLY, dataclass, fields, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple, Self


class ColumnType(NamedTuple):
    """A table's column. Its values are numbers, days since 1970, or places among `categories`."""

    kind: Literal["number", "date", "category"] = "number"
    categories: tuple[str, ...] = ()
    has_missing: bool = False  # whether training rows lacked it
    is_optional: bool = False  # whether a site had no such column, so a table may do without
    day_first: bool | None = None  # in the training rows' dates, if those showed it
    unit: str = ""  # if their cells named one


class ColumnInput(NamedTuple):
    """One of the inputs that a network gets from a column."""

    column: int
    asks: Literal["value", "is missing", "is category"]
    category: int = -1


@dataclass(frozen=True)
class Schema:
    shape: tuple[
        int, ...
    ]  # perhaps depth, then height, width and channels; or the number of columns
    class_names: tuple[str, ...]
    _: KW_ONLY
    is_multi_label: bool = False  # then the classes are findings, of which a row may have any
    value_range: tuple[float, float] = (0, 255)  # the source's values that became 0 and 255
    # The central square that is cut from an image, and the least side of an image to cut it from.
    crop: tuple[int, int] = (0, 0)
    site_crops: tuple[tuple[str, int], ...] = ()  # the sites that have another crop
    source_side: int = 0  # the short edge of the images that `crop` was chosen for, if known
    cut_square: bool = False  # whether an image is cut to its short edge, instead of stretched
    full_depth: bool = True  # whether colour files keep their bits beyond the top 8
    can_turn: bool = False  # whether flips and quarter turns keep the label
    columns: tuple[str, ...] = ()  # of a table
    column_types: tuple[ColumnType, ...] = ()  # empty if all are numbers without gaps
    label_column: str = ""
    split_seed: int | None = None  # of digits, so that a model file alone knows its test split

    @property
    def is_volume(self) -> bool:
        return len(self.shape) == 4

    @property
    def types(self) -> tuple[ColumnType, ...]:
        """One for each column."""
        return self.column_types or (ColumnType(),) * len(self.columns)

    def with_types(self, types: Iterable[ColumnType]) -> Self:
        types = tuple(types)
        return replace(self, column_types=() if set(types) == {ColumnType()} else types)

    def at_site(self, site: str) -> Self:
        """With that site's crop."""
        sides = [side for name, side in self.site_crops if name.casefold() == site.casefold()]
        return replace(self, crop=(sides[0], sides[0]), source_side=0) if sides else self

    @cached_property
    def column_inputs(self) -> tuple[ColumnInput, ...]:
        """A number or a date is one input, and so is each category. That a value is missing is
        one more, where training rows had that."""
        inputs = []
        for place, column in enumerate(self.types):
            own = [ColumnInput(place, "is category", c) for c in range(len(column.categories))]
            if column.kind != "category":
                own.append(ColumnInput(place, "value"))
            if column.has_missing or not own:
                own.append(ColumnInput(place, "is missing"))
            inputs += own
        return tuple(inputs)

    def to_json(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        schema = cls(**{name: _frozen(value) for name, value in json.loads(text).items()})
        return replace(schema, column_types=tuple(ColumnType(*c) for c in schema.column_types))

    def fields(self) -> dict[str, Any]:
        """Those of a `Schema` alone, as keyword arguments."""
        return {field.name: getattr(self, field.name) for field in fields(Schema)}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
