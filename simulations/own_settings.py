"""Settings that a user's functions declare, as keyword-only parameters with defaults."""

import inspect
from collections.abc import Collection, Mapping
from typing import Any

from pydantic import TypeAdapter, ValidationError

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, setting_names
from strategies import STRATEGIES, WITH_OWN_SETTINGS

MAY_NAME_CODE = ("model", "stem", "strategy", "codebook", "partition", "dataset")
_RESERVED = ("out", "resume", "quiet", "source", "seeds", "variant", "variants", "vary", "metric")


def own_settings(settings: Settings, given: Mapping[str, Any]) -> tuple[dict[str, Any], set[str]]:
    """Gives the value of each setting that the run's functions declare, and the names that are
    declared by functions which the run does not use."""
    values: dict[str, Any] = {}
    dormant: set[str] = set()
    for part in MAY_NAME_CODE:
        defaults = _declared_by(part, getattr(settings, part))
        _check_keyword_only(getattr(settings, part), given.keys() - defaults.keys())
        if settings.why_unused(part):
            dormant |= defaults.keys()
            continue
        for name, default in defaults.items():
            value = _converted(name, given[name], default) if name in given else default
            if values.setdefault(name, value) != value:
                raise RunError(f"{name}: two functions declare it with different defaults.")
    return values, dormant


def _declared_by(part: str, choice: str) -> dict[str, Any]:
    is_ours = part == "strategy" and choice in WITH_OWN_SETTINGS
    reference = STRATEGIES[choice] if is_ours else choice
    if not plugins.is_reference(reference):
        return {}
    defaults = {}
    for parameter, default in plugins.declared_options(plugins.load(reference)).items():
        name = parameter.replace("_", "-")
        if name in (*setting_names(), *_RESERVED) or hasattr(Settings, parameter):
            raise RunError(f"{part}: {choice} declares {parameter}, which is a name of ours.")
        defaults[name] = default
    return defaults


def _check_keyword_only(choice: str, undeclared: Collection[str]) -> None:
    function = plugins.load(choice) if plugins.is_reference(choice) else None
    if not inspect.isfunction(function):
        return
    for parameter in inspect.signature(function).parameters.values():
        name = parameter.name.replace("_", "-")
        if name in undeclared and name not in setting_names():
            raise RunError(
                f"{name}: to be a setting, that parameter of {function.__name__} must come after "
                "a *, and have a number, a text or a bool as its default."
            )


def _converted(name: str, value: Any, default: Any) -> Any:
    """To the type of the default, since a flag's value is text."""
    try:
        return TypeAdapter(type(default)).validate_python(value)
    except ValidationError as invalid:
        problem = invalid.errors()[0]["msg"].removeprefix("Input ")
        raise RunError(f"{name} = {value!r}: {problem}, as its default {default!r} is.") from None
