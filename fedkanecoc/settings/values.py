"""Checking each setting alone, and bringing it into one form."""

import os
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import field_validator

from fedkanecoc import plugins
from fedkanecoc.catalogue import catalogue
from fedkanecoc.settings.fields import CODEBOOKS, DRAWN_PARTITIONS, MODULES, STRATEGIES, Fields

MAX_DEPTH, MAX_WIDTH, MAX_REFINEMENTS = 20, 10_000, 8


class CheckedFields(Fields):
    @field_validator("*", mode="before")
    @classmethod
    def _as_its_kind(cls, value: Any, info: Any) -> Any:
        """Choices may be in any letter case. Pydantic alone would take `true` for the number 1."""
        kind = cls.model_fields[info.field_name].annotation
        if isinstance(value, bool) and "true" in get_args(kind):
            return str(value).lower()
        if isinstance(value, bool) and kind is not bool:
            raise ValueError("is not a true or false setting")
        return value.lower() if isinstance(value, str) and get_origin(kind) is Literal else value

    @field_validator("dataset")
    @classmethod
    def _is_known_dataset(cls, name: str) -> str:
        if name.lower() in ("digits", "nodes", *catalogue()):
            return name.lower()
        if plugins.is_reference(name):
            return plugins.locate(name)
        path = Path(os.path.expanduser(name))
        if name and (path.is_absolute() or path.exists()):  # a full path may be another machine's
            return os.path.abspath(path)
        raise ValueError(f"no such file or folder, nor digits, {', '.join(catalogue())}")

    @field_validator("data_dir")
    @classmethod
    def _absolute_folder(cls, folder: str) -> str:
        folder = folder or os.environ.get("FEDKANECOC_DATA_DIR") or "~/.medmnist"
        return str(Path(os.path.expanduser(folder)).absolute())

    @field_validator("start_from")
    @classmethod
    def _absolute_path(cls, path: str) -> str:
        return path and os.path.abspath(os.path.expanduser(path))

    @field_validator("backbone")
    @classmethod
    def _is_a_folder_or_a_name(cls, source: str) -> str:
        path = Path(os.path.expanduser(source))
        is_path = source.startswith((".", "~")) or path.is_absolute() or path.is_dir()
        return os.path.abspath(path) if source and is_path else source

    @field_validator("hold_out_site", "without_sites", mode="before")
    @classmethod
    def _may_be_a_number(cls, value: Any) -> Any:
        return str(value) if type(value) is int else value

    @field_validator("site_crops")
    @classmethod
    def _names_crops(cls, text: str) -> str:
        if not all(name and re.fullmatch(r"\d{1,5}", side) for name, side in pairs_in(text, ",")):
            raise ValueError("should be sites with their crops in pixels, like north=200,south=360")
        return text

    @field_validator("added_sites")
    @classmethod
    def _names_data(cls, text: str) -> str:
        pairs = pairs_in(text, ";")
        if not all(name and path for name, path in pairs):
            raise ValueError("should be sites with their data, like north=north.csv;south=cells/")
        return ";".join(f"{name}={cls._absolute_path(path)}" for name, path in pairs)

    @field_validator("layout")
    @classmethod
    def _names_levels(cls, layout: str) -> str:
        layout = layout.lower().strip("/ ")
        levels = layout.split("/")
        known = set(levels) <= {"site", "class", "patient"} and len(set(levels)) == len(levels)
        if layout != "auto" and not (known and "class" in levels):
            raise ValueError("should be auto, or class with any of site and patient, as site/class")
        return layout

    @field_validator("hidden", mode="before")
    @classmethod
    def _widths_as_text(cls, value: Any) -> str:
        return _list_as_text(value, MAX_DEPTH, MAX_WIDTH, "widths")

    @field_validator("refine_after", mode="before")
    @classmethod
    def _rounds_as_text(cls, value: Any) -> str:
        return _list_as_text(value, MAX_REFINEMENTS, 1_000_000, "rounds")

    @field_validator("attack_bits", mode="before")
    @classmethod
    def _bits_as_text(cls, value: Any) -> str:
        return _list_as_text(value, 1024, 1023, "bits", least=0)

    @field_validator("ray_address")
    @classmethod
    def _is_host_and_port(cls, address: str) -> str:
        match = re.fullmatch(r"[\w.-]+:(\d+)", address)
        if address and not (match and int(match[1]) < 2**16):
            raise ValueError("should be HOST:PORT, as given to ray start")
        return address

    @field_validator("strategy")
    @classmethod
    def _is_known_strategy(cls, name: str) -> str:
        return _choice_or_own(name, STRATEGIES, advice=". Robust rules go in aggregator")

    @field_validator("model")
    @classmethod
    def _is_known_model(cls, name: str) -> str:
        return _choice_or_own(name, ("kan", *MODULES))

    @field_validator("stem")
    @classmethod
    def _is_known_stem(cls, name: str) -> str:
        return name and _choice_or_own(name, MODULES)

    @field_validator("partition")
    @classmethod
    def _is_known_partition(cls, name: str) -> str:
        return _choice_or_own(name, (*DRAWN_PARTITIONS, "natural"), may_be_table=True)

    @field_validator("codebook")
    @classmethod
    def _is_known_codebook(cls, name: str) -> str:
        return _choice_or_own(name, CODEBOOKS, may_be_table=True)

    @field_validator("server_momentum", mode="before")
    @classmethod
    def _is_a_momentum(cls, value: Any) -> float | str:
        return _auto_or_number(value, lambda x: 0 <= x < 1, "at least 0 and less than 1")

    @field_validator("learning_rate", "server_rate", "personal_strength", mode="before")
    @classmethod
    def _is_a_rate(cls, value: Any) -> float | str:
        return _auto_or_number(value, lambda x: 0 < x <= 1e30, "greater than 0 and at most 1e30")


def pairs_in(text: str, separator: str) -> list[tuple[str, str]]:
    """From `name=value`, several times."""
    parts = (part.partition("=") for part in text.split(separator) if part.strip())
    return [(name.strip(), value.strip()) for name, _, value in parts]


def _choice_or_own(
    name: str, choices: tuple[str, ...], may_be_table: bool = False, advice: str = ""
) -> str:
    """No code is loaded here, since a stored run's settings are read without trusting them."""
    if name.lower() in choices:
        return name.lower()
    if plugins.is_reference(name):
        return plugins.locate(name)
    if may_be_table and name.lower().endswith((".csv", ".tsv", ".txt")):
        return os.path.abspath(os.path.expanduser(name))
    own = "FILE.csv or FILE.py:FUNCTION" if may_be_table else "FILE.py:FUNCTION"
    raise ValueError(f"unknown; choose from {', '.join(choices)}, or {own}{advice}")


def _auto_or_number(value: Any, allowed: Callable[[float], bool], wanted: str) -> float | str:
    text = str(value).lower()
    with suppress(ValueError):
        if text == "auto" or allowed(float(text)):
            return text if text == "auto" else float(text)
    raise ValueError(f"should be auto, or {wanted}")


def _list_as_text(value: Any, most: int, largest: int, things: str, least: int = 1) -> str:
    """Text, because Flower's run config has no lists. 5, [5, 10] and "5, 10" all work."""
    numbers = str(value).strip("[]() ").replace(",", " ").split()
    if len(numbers) > most or not all(
        n.isdecimal() and least <= int(n) <= largest for n in numbers
    ):
        raise ValueError(f"should be up to {most} {things} from {least} to {largest}, like 5,10")
    return ",".join(numbers)
