"""What examples and labels look like. A model carries it, and so can read raw files."""

import json
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, Self


@dataclass(frozen=True)
class Schema:
    shape: tuple[int, ...]  # height, width and channels; or the number of columns
    class_names: tuple[str, ...]
    _: KW_ONLY
    value_range: tuple[float, float] = (0, 255)  # the source's values that became 0 and 255
    # The central square that is cut from an image, and the least side of an image to cut it from.
    crop: tuple[int, int] = (0, 0)
    source_side: int = 0  # the short edge of the images that `crop` was chosen for, if known
    cut_square: bool = False  # whether an image is cut to its short edge, instead of stretched
    full_depth: bool = True  # whether colour files keep their bits beyond the top 8
    can_turn: bool = False  # whether flips and quarter turns keep the label
    columns: tuple[str, ...] = ()  # of a table
    label_column: str = ""
    split_seed: int | None = None  # of digits, so that a model file alone knows its test split

    def to_json(self) -> str:
        return json.dumps({field.name: getattr(self, field.name) for field in fields(self)})

    @classmethod
    def from_json(cls, text: str) -> Self:
        return cls(**{name: _frozen(value) for name, value in json.loads(text).items()})


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value
