"""A run's scores by site, and its thresholds, as tables."""

from collections.abc import Mapping
from typing import Any

from simulations.reports.scores import SCORE_NAMES, format_interval
from simulations.reports.typesetting import Bold, Table

_SITES_SHOWN = 50
_USUAL_SCORES = ("balanced_accuracy", "accuracy", "auc")


def site_table(result: Mapping[str, Any]) -> Table | None:
    """With as many scores as fit."""
    models = {"": "own model alone" if "test_by_client" in result else "shared model"}
    models["_personal"] = "personal model"
    models = {ending: name for ending, name in models.items() if f"test_by_site{ending}" in result}
    if not models or len(result["test_rows_by_site"]) < 2:
        return None

    sizes, known = result["test_rows_by_site"], result.get("intervals", {})
    measured = [
        key for key in _USUAL_SCORES if result[f"test_site_mean{min(models)}"][key] is not None
    ]
    keys = measured[: 4 - len(models)]
    columns = [(key, end) for key in keys for end in models]
    header = [
        SCORE_NAMES[key] + (f", {models[end].split()[0]}" if len(models) > 1 else "")
        for key, end in columns
    ]

    def cells(kind: str, site: str | None = None) -> list[str]:
        texts = []
        for key, ending in columns:
            scores, bounds = result[kind + ending], known.get(kind + ending, {})
            if site is not None:
                scores, bounds = scores.get(site, {}), bounds.get(site, {})
            texts.append(_with_interval(scores.get(key), bounds.get(key)))
        return texts

    shown = sizes if len(sizes) <= _SITES_SHOWN else {}
    rows = [[site, f"{size:,}", *cells("test_by_site", site)] for site, size in shown.items()]
    rows.append([*map(Bold, ["Mean of the sites", "", *cells("test_site_mean")])])
    rows.append(["Worst site", "", *cells("test_site_worst")])
    caption = (
        f"The {' and the '.join(models.values())} on each site's own test rows, with 95% "
        f"intervals. Averages are over the classes that a site's rows have."
    )
    return Table([["Site", "Test rows", *header], *rows], 1, caption, [])


def threshold_table(result: Mapping[str, Any], curves: Mapping[str, Any]) -> Table | None:
    rows = [
        [
            name,
            f"{curves[name]['auc']:.3f}",
            f"{curves[name]['average_precision']:.3f}",
            f"{point['threshold']:.3g}",
            *(
                _with_interval(point[k], point[f"{k}_interval"])
                for k in ("sensitivity", "specificity")
            ),
        ]
        for name, point in result.get("thresholds", {}).items()
    ]
    header = ["Class", "AUC", "Average precision", "Threshold", "Sensitivity", "Specificity"]
    caption = (
        "Each class against the rest, on the test split, with 95% intervals. The threshold is on "
        "the class's probability, and was chosen on the validation split."
    )
    return Table([header, *rows], 1, caption, []) if rows else None


def personal_in_words(result: Mapping[str, Any]) -> str:
    choice = result.get("personal")
    if not choice:
        return ""
    if choice.get("strength", 1) is None or choice.get("epochs") == 0:
        return "No personal model beat the shared one on validation rows, so each is that one."
    chosen = "".join(
        f", {name} {choice[name]:g}" for name in ("strength", "epochs") if name in choice
    )
    return f"Personal models: {choice['method']}{chosen}."


def _with_interval(score: float | None, interval: list[float] | None) -> str:
    if score is None:
        return "n/a"
    return f"{score:.3f} ({format_interval(interval)})" if interval else f"{score:.3f}"
