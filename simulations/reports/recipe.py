"""What stands behind a score. A strategy's name alone says too little."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedkanecoc import plugins
from fedkanecoc.settings import Settings
from simulations.own_settings import MAY_NAME_CODE

# What `cells.csv` states of every run.
RECIPE_COLUMNS = (
    *("model", "head", "features", "start", "balance-classes", "weighting", "optimizer"),
    *("learning-rate", "schedule", "server-momentum"),
)
# Settings that have no effect on some data, which only the run can tell.
_OF_IMAGES: tuple[str, ...] = (
    "features",
    "feature-count",
    "filter-size",
    "balance-sites",
    "augment",
    "jitter",
    "backbone",
    "backbone-size",
    "turnable",
)
_OF_CLASSES = (
    *("head", "codebook", "bits", "decoding"),
    *("balance-classes", "balance-sites", "hinge-steps"),
)


def used_settings(settings: Settings, result: Mapping[str, Any]) -> dict[str, Any]:
    """Those that had an effect, with the value of each `auto` or 0, and without this machine's
    paths. `start` is always among them."""
    values = settings.to_dict() | {"dataset": settings.data_name, "data-dir": ""}
    values |= {name: plugins.short_name(values[name]) for name in (*MAY_NAME_CODE, "backbone")}
    used = {k: v for k, v in values.items() if v != "" and not settings.why_unused(k)}
    used |= result.get("used", {})
    idle = _OF_IMAGES if result.get("reads_table") else ()
    idle += _OF_CLASSES if result.get("is_multi_label") else ()
    used = {name: value for name, value in used.items() if name not in idle}
    start = "closed-form" if settings.closed_form else "stored" if settings.start_from else "random"
    if settings.start_from:
        used["start-from"] = Path(settings.start_from).name
    if settings.added_sites:
        used["added-sites"] = ", ".join(settings.data_by_added_site)
    return used | {"start": start}


def recipe_in_words(used: Mapping[str, Any]) -> str:
    features = {"filters": f"{used.get('feature-count')} filter features", "pixels": "raw pixels"}
    inputs = [features.get(used.get("features", ""), ""), used.get("backbone", "")]
    parts = [" and ".join(filter(None, inputs)) or "the table's columns", f"{used['start']} start"]
    if "balance-classes" in used:
        parts.append("classes balanced" if used["balance-classes"] else "classes not balanced")
    if used.get("balance-sites"):
        parts.append("sites balanced")
    if used.get("jitter"):
        parts.append(f"{used['jitter']} jittered copies")
    if used.get("hinge-steps"):
        parts.append(f"{used['hinge-steps']} hinge steps")
    if "weighting" in used:
        parts.append(f"weighting {used['weighting']}")
    if used.get("logit-adjustment"):
        parts.append("logits adjusted")
    if "optimizer" in used:
        rate = as_shown(used["learning-rate"])
        parts.append(f"{used['optimizer']} at {rate} ({used['schedule']})")
    if used.get("local-steps"):
        parts.append(f"local steps: {used['local-steps']}")
    if used.get("server-momentum", 0) not in (0, "auto"):
        parts.append(f"server momentum {as_shown(used['server-momentum'])}")
    if used.get("strategy") in ("fedadam", "fedyogi"):
        parts.append(f"{used['strategy']} at {as_shown(used['server-rate'])}")
    return ", ".join(parts)


def as_shown(value: Any) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return f"{value:.3g}" if isinstance(value, float) and not value.is_integer() else str(value)
