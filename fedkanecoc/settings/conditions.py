"""When a setting has an effect."""

from collections.abc import Callable
from typing import Any

# From a run's settings to the reason why it is not met, or to None if it is.
Condition = Callable[[Any], str | None]

_DERIVED_FROM = {
    "partition_kind": "partition",
    "personal_method": "personalize",
    "robust": "aggregator",
}


def when(name: str, *values: object) -> Condition:
    """Another setting has one of these values."""
    return lambda settings: None if getattr(settings, name) in values else _state(settings, name)


def unless(name: str, *values: object) -> Condition:
    """Another setting has none of these values."""
    return lambda settings: _state(settings, name) if getattr(settings, name) in values else None


def either(first: Condition, second: Condition) -> Condition:
    return lambda settings: first(settings) if second(settings) else None


def _state(settings: Any, name: str) -> str:
    if name == "closed_form":
        return "the run has no closed form"
    name = _DERIVED_FROM.get(name, name)
    value = getattr(settings, name)
    return f"{name.replace('_', '-')} is {'empty' if value == '' else value}"
