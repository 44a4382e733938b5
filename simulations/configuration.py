"""Where settings come from. Explicit values beat a file's, then a preset's, then the defaults."""

import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, describe

PRESETS = Path(__file__).with_name("presets")
_ONESHOT = {"strategy": "oneshot"}


def preset_names(folder: Path = PRESETS) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise RunError(f"Cannot read {path} as UTF-8 TOML: {error}") from error
    if not values:
        raise RunError(f"{path} holds no settings.")
    return values


def read_source(source: str | None) -> dict[str, Any]:
    """The values that a command's PRESET or FILE.toml argument stands for."""
    if source is None:
        return {}
    if source.lower().endswith(".toml"):
        return read_toml(Path(source))
    return {"preset": source}


def resolve(explicit: Mapping[str, Any]) -> Settings:
    values = _preset_values(explicit.get("preset", "")) | dict(explicit)
    if str(values.get("mode", "federated")).lower() == "federated" and "scale" not in explicit:
        values.pop("scale", None)  # so that a centralized preset can be federated
    if "dp-delta" in values and "dp-epsilon" not in values:
        raise RunError("dp-delta: gives no privacy without dp-epsilon.")
    return Settings.parse(_implied(values) | values)


def _implied(values: Mapping[str, Any]) -> dict[str, Any]:
    """The defaults that follow from other settings, and from the data."""
    names = ("dataset", "layout", "site-column", "dp-epsilon", "aggregator")
    own = Settings.parse({name: values[name] for name in names if name in values} | _ONESHOT)
    implied: dict[str, Any] = {}
    if "partition" not in values and _has_sites(own):
        implied["partition"] = "natural"
    if own.dp_epsilon:
        implied |= _ONESHOT | {"feature-count": 96}  # each feature brings noise
    if own.aggregator != "mean" and Settings.parse(implied | dict(values)).robust:
        implied["start"] = "random"  # the closed form would trust every client's sums
    return implied


def _has_sites(settings: Settings) -> bool:
    if settings.data not in ("folder", "npz"):
        return bool(settings.site_column) and not settings.why_unused("site-column")
    from fedkanecoc.data.sources import has_sites  # which takes a moment to import

    return has_sites(settings)


def unused_notes(settings: Settings, explicit: Mapping[str, Any]) -> list[str]:
    """A line for each setting that was changed in vain."""
    baseline = _preset_values(settings.preset)
    return [
        f"{name} has no effect, because {reason}."
        for name, value in settings.to_dict().items()
        if name in explicit
        and value != baseline.get(name, describe(name)["default"])
        and (reason := settings.why_unused(name))
    ]


def _preset_values(name: object) -> dict[str, Any]:
    """A preset may itself start from another."""
    if name == "":
        return {}
    if name not in preset_names():
        raise RunError(f"preset = {name!r}: unknown; choose from {', '.join(preset_names())}.")
    values = read_toml(PRESETS / f"{name}.toml")
    return _preset_values(values.get("preset", "")) | values
