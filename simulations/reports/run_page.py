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
from simulations.reports.scores import SCORE_NAMES, cost_of, format_score, start_of
from simulations.reports.templates import render
from simulations.run_folder import RunFolder

_CLIENTS_SHOWN, _CLASSES_CONFUSED = 50, 40


def write_run_page(folder: RunFolder, result: Mapping[str, Any]) -> None:
    settings, history = folder.settings(), folder.history()
    with folder.reading("metrics.csv"):
        lead, curves = _lead(settings, history), _curves(history)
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
    return render(
        "run",
        title=f"{settings.mode.capitalize()} training on {name}",
        scores={name: format_score(result["test"][key]) for key, name in SCORE_NAMES.items()},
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


def _lead(settings: Settings, history: dict[str, list[float]]) -> str:
    unit, steps = next(iter(history.items()))
    has_code = settings.head == "ecoc"
    if settings.model != "kan":
        logits = "code bit" if has_code else "class"
        model = f"The module {plugins.short_name(settings.model)} with a logit per {logits}"
    else:
        model = "A KAN per code bit" if has_code else "One KAN with a logit per class"
        model += f", on the stem {plugins.short_name(settings.stem)}" if settings.stem else ""
    if settings.mode == "local":
        return f"{model}. Mean test scores of {len(steps)} clients alone, seed {settings.seed}."
    if settings.mode == "federated":
        model += (
            f", across {settings.clients} clients under {plugins.short_name(settings.strategy)}"
        )
    return f"{model}. Test scores after {unit} {steps[-1]:.0f}, seed {settings.seed}."


def _curves(history: dict[str, list[float]]) -> dict[str, Any]:
    unit, steps = next(iter(history.items()))
    scores = {SCORE_NAMES[key]: history[key] for key in ("balanced_accuracy", "accuracy")}
    scores = {name: line for name, line in scores.items() if np.isfinite(line).all()}
    loss = "Training loss"
    if "local_loss" in history:
        loss = "Training loss of the shared model"
    elif unit == "round" and len(steps) > 1:  # of format 1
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


def _by_class(confusion: np.ndarray) -> list[list[str]]:
    """Recall, precision and F1."""
    return [["n/a" if np.isnan(x) else f"{x:.3f}" for x in row] for row in by_class(confusion).T]
