"""A run's `report.html`, made from its folder alone."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from fedkanecoc import plugins
from fedkanecoc.metrics import by_class
from fedkanecoc.settings import Settings
from simulations.reports.cautions import cautions, left_out_notes
from simulations.reports.charts import chart
from simulations.reports.recipe import as_shown, recipe_in_words, used_settings
from simulations.reports.scores import SCORE_NAMES, cost_of, format_interval, format_score, start_of
from simulations.reports.sites import personal_in_words, site_table, threshold_table
from simulations.reports.templates import render
from simulations.run_folder import RunFolder

_CLIENTS_SHOWN, _CLASSES_CONFUSED = 50, 40
_SITES_DRAWN, _CLASSES_DRAWN = 30, 10
_HEADLINE = "balanced_accuracy"


def write_run_page(folder: RunFolder, result: Mapping[str, Any]) -> None:
    settings, history = folder.settings(), folder.history()
    with folder.reading("metrics.csv"):
        lead, curves = (
            _lead(settings, history, result.get("is_multi_label", False)),
            _curves(history),
        )
        if history["seconds"][-1] != result["train_seconds"]:
            raise ValueError("it lacks its last rows")
    with folder.reading("partition.csv"):
        shards = [list(map(int, row[1:])) for row in folder.read_rows("partition.csv")[1:]]
    with folder.reading("analysis.json, result.json or partition.csv"):
        page = _render(settings, result, folder.analysis(), shards, lead=lead, curves=curves)
    folder.write("report.html", page.encode(errors="replace"))


def _render(
    settings: Settings,
    result: Mapping[str, Any],
    analysis: Mapping[str, Any],
    shards: list[list[int]],
    **parts: Any,
) -> str:
    sites = analysis.get("sites") or [str(client) for client in range(len(shards))]
    confusion, referral = analysis.get("confusion", []), None
    if "referred" in analysis:
        line = 100 * np.array(analysis["referred"]), analysis["accuracy_of_the_rest"]
        referral = chart({"": line}, "% referred")
    used = used_settings(settings, result)
    name = "the nodes' data" if settings.data == "nodes" else settings.data_name
    known = result.get("intervals", {}).get("test", {})
    return render(
        "run",
        title=f"{settings.mode.capitalize()} training on {name}",
        scores={name: format_score(result["test"][key]) for key, name in SCORE_NAMES.items()},
        intervals={SCORE_NAMES[key]: format_interval(pair) for key, pair in known.items()},
        site_table=site_table(result),
        site_chart=_site_chart(result),
        personal=personal_in_words(result),
        threshold_table=threshold_table(result, analysis.get("curves", {})),
        class_curves=_class_curves(analysis.get("curves", {})),
        cost=cost_of(result),
        cautions=cautions(result),
        left_out=left_out_notes(result.get("left_out_columns", {})),
        start=start_of(result),
        result=result,
        analysis=analysis,
        classes=analysis["classes"],
        shards=list(zip(sites, shards, strict=True))[:_CLIENTS_SHOWN],
        clients=len(shards),
        by_class=_by_class(np.array(confusion)) if confusion else [],
        confusion=confusion if len(confusion) <= _CLASSES_CONFUSED else [],
        referral=referral,
        recipe=recipe_in_words(used),
        settings={name: as_shown(value) for name, value in used.items()},
        **parts,
    )


def _lead(settings: Settings, history: dict[str, list[float]], is_multi_label: bool) -> str:
    unit, steps = next(iter(history.items()))
    has_code = settings.head == "ecoc"
    logits = "finding" if is_multi_label else "code bit" if has_code else "class"
    if settings.model != "kan":
        model = f"The module {plugins.short_name(settings.model)} with a logit per {logits}"
    else:
        model = f"A KAN per {logits}" if logits != "class" else "One KAN with a logit per class"
        model += f", on the stem {plugins.short_name(settings.stem)}" if settings.stem else ""
    if settings.mode == "local":
        scores = f"Mean scores of {len(steps)} clients alone, each on the test rows of all"
        return f"{model}. {scores}, seed {settings.seed}."

    if settings.mode == "federated":
        strategy = plugins.short_name(settings.strategy)
        model += f", across {settings.training_clients} clients under {strategy}"
    scores = f"Test scores after {unit} {steps[-1]:.0f}"
    if settings.strategy == "oneshot":
        scores = "Test scores of the closed form"
    if settings.hold_out_site:
        scores += f" on all rows of {settings.hold_out_site}, which trained nothing"
    return f"{model}. {scores}, seed {settings.seed}."


def _curves(history: dict[str, list[float]]) -> dict[str, Any]:
    unit, steps = next(iter(history.items()))
    if len(steps) == 1:
        return {}
    scores = {SCORE_NAMES[key]: history[key] for key in ("balanced_accuracy", "accuracy")}
    scores = {name: line for name, line in scores.items() if np.isfinite(line).all()}
    loss = "Training loss"
    if "local_loss" in history:
        loss = "Training loss of the shared model"
    elif unit == "round":  # of format 1
        loss = "The clients' loss while they train"
    panels = {"Validation": scores, loss: {"": history["train_loss"]}}
    if "bytes_up" in history:
        panels["Megabytes sent so far"] = {
            way.capitalize(): [total / 1e6 for total in accumulate(history[f"bytes_{way}"])]
            for way in ("up", "down")
        }
    return {
        title: chart({name: (steps, y) for name, y in lines.items()}, unit, dots=unit == "client")
        for title, lines in panels.items()
        if lines and np.isfinite(list(lines.values())).all()
    }


def _site_chart(result: Mapping[str, Any]) -> Any:
    """Each site's balanced accuracy with its interval, on a scale that ends at 1."""
    bars = [
        (site, ending, scores[_HEADLINE], *result["intervals"][key][site][_HEADLINE])
        for ending in ("", "_personal")
        if (key := f"test_by_site{ending}") in result.get("intervals", {})
        for site, scores in result[key].items()
    ]
    sites = list(dict.fromkeys(site for site, *_ in bars))
    if not 1 < len(sites) <= _SITES_DRAWN:
        return None
    start = min(0.9, np.floor(min(bar[3] for bar in bars) * 10) / 10)
    return {
        "sites": sites,
        "ticks": [f"{tick:.3g}" for tick in np.linspace(start, 1, 6)],
        "bars": [
            (sites.index(site), bool(ending), *((np.array(values) - start) / (1 - start)))
            for site, ending, *values in bars
        ],
    }


def _class_curves(curves: Mapping[str, Any]) -> dict[str, Any]:
    if not 0 < len(curves) <= _CLASSES_DRAWN:
        return {}
    roc = {name: (c["false_positive_rate"], c["sensitivity"]) for name, c in curves.items()}
    precision = {name: (c["sensitivity"], c["precision"]) for name, c in curves.items()}
    return {
        "Sensitivity (the ROC curve)": chart(roc, "1 - specificity"),
        "Precision (the precision-recall curve)": chart(precision, "sensitivity (recall)"),
    }


def _by_class(confusion: np.ndarray) -> list[list[str]]:
    """Recall, precision and F1."""
    return [["n/a" if np.isnan(x) else f"{x:.3f}" for x in row] for row in by_class(confusion).T]
