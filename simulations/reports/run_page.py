"""A run's `report.html`, made from its folder alone."""

from collections.abc import Mapping
from itertools import accumulate
from typing import Any

import numpy as np

from fedkanecoc.metrics import by_class
from fedkanecoc.settings import Settings
from simulations.reports.cautions import cautions, left_out_notes
from simulations.reports.charts import chart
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
        settings=shown_settings(settings),
        **parts,
    )


def shown_settings(settings: Settings) -> dict[str, Any]:
    """Those that had an effect, without this machine's paths."""
    values = settings.to_dict() | {"dataset": settings.data_name, "data-dir": ""}
    values["strategy"] = settings.strategy.rpartition("/")[2]
    return {k: v for k, v in values.items() if v != "" and not settings.why_unused(k)}


def _lead(settings: Settings, history: dict[str, list[float]]) -> str:
    unit, steps = next(iter(history.items()))
    model = "A KAN per code bit" if settings.head == "ecoc" else "One KAN with a logit per class"
    if settings.mode == "local":
        return f"{model}. Mean test scores of {len(steps)} clients alone, seed {settings.seed}."
    where = f", across {settings.clients} clients" * (settings.mode == "federated")
    return f"{model}{where}. Test scores after {unit} {len(steps)}, seed {settings.seed}."


def _curves(history: dict[str, list[float]]) -> dict[str, Any]:
    unit, steps = next(iter(history.items()))
    scores = {SCORE_NAMES[key]: history[key] for key in ("balanced_accuracy", "accuracy")}
    scores = {name: line for name, line in scores.items() if np.isfinite(line).all()}
    panels = {"Validation": scores, "Training loss": {"": history["train_loss"]}}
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
