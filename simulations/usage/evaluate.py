"""`fedkanecoc evaluate`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.data.splits import Split, groups_of, independent_counts
from fedkanecoc.inspection.harmonisation import harmonised_by_site
from fedkanecoc.inspection.intervals import intervals
from fedkanecoc.inspection.qualifications import is_at_chance, missing_classes, other_scores
from fedkanecoc.inspection.site_scores import score_rows, summarise
from fedkanecoc.inspection.verdicts import Verdicts, referral_threshold, verdicts
from fedkanecoc.metrics import score
from fedkanecoc.models.architectures import Factory
from simulations.reports.cautions import cautions
from simulations.reports.scores import SCORE_NAMES, format_interval, format_score
from simulations.reports.sites import site_table
from simulations.reports.terminal import plain_console, show_table
from simulations.usage.opening import open_site_model, run_of, site_model_path
from simulations.usage.selection import select_rows


def evaluate(
    path: Path,
    flags: Mapping[str, Any],
    split: str | None,
    refer: float | None,
    as_json: bool,
    factory: Factory | None = None,
    site: str | None = None,
    harmonise: bool = False,
) -> None:
    model = open_site_model(path, site, factory)
    rows = select_rows(run_of(site_model_path(path, site)), model.spec, flags, split)
    if site and rows.rows_by_site:
        rows = rows.of_site(site)
    reading, names = model.read(rows.framings), model.spec.class_names
    if harmonise or rows.harmonise:
        reading = harmonised_by_site(model, reading, rows.rows_by_site.values())
    said, probabilities = verdicts(model, reading), model.probabilities(reading.logits)

    scored = Split(reading.examples, rows.labels, None, rows.patients)
    counts, groups = independent_counts(scored, len(names)), groups_of(scored)
    scores, pooled = (
        score(rows.labels, probabilities),
        score_rows(rows.labels, probabilities, groups),
    )
    found: dict[str, Any] = {
        "rows": len(rows.labels),
        **scores,
        "intervals": {"test": intervals(scores, pooled["precisions"])},
        "unfamiliar": float(said.unfamiliar.mean()) if model.familiarity else None,
        "at_chance": not model.spec.is_multi_label
        and is_at_chance(pooled["scores"]["balanced_accuracy"], counts),
        "missing_classes": {"scored": missing_classes(counts, names)},
        "rows_left_out": rows.left_out,
        **{kind: int(seen.sum()) for kind, seen in rows.seen.items()},
        **other_scores(rows.labels, probabilities, rows.seen),
    }
    if len(rows.rows_by_site) > 1:
        by_site = {
            name: score_rows(rows.labels[own], probabilities[own], groups[own])
            for name, own in rows.rows_by_site.items()
        }
        site_scores, site_intervals = summarise(by_site)
        found |= site_scores | {"test_rows_by_site": {n: s["rows"] for n, s in by_site.items()}}
        found["intervals"] |= site_intervals
    if refer is not None:
        found |= _referral(said, rows.labels, referral_threshold(model, refer))
    if as_json:
        plain_console().print(json.dumps(found, indent=2))
    else:
        _show(found, rows.words)
    for line in (*rows.notes, *cautions(found, "scored rows")):
        plain_console(stderr=as_json).print(line)


def _referral(said: Verdicts, labels: np.ndarray, threshold: float) -> dict[str, float | None]:
    kept = (said.classes == labels)[~said.referred(threshold)]
    return {
        "threshold": threshold,
        "referred": 1 - len(kept) / len(labels),
        "accuracy_of_the_rest": float(np.mean(kept)) if len(kept) else None,
    }


def _show(found: Mapping[str, Any], words: str) -> None:
    names = SCORE_NAMES | {"unfamiliar": "Share of unfamiliar rows"}
    known = found["intervals"]["test"]
    rows = (
        [name, format_score(found[k]), format_interval(known.get(k))] for k, name in names.items()
    )
    show_table([[f"On {words}", "", "95% interval"], *rows])
    if table := site_table(found):
        show_table(table.rows, table.caption)
    if "threshold" in found:
        plain_console().print(
            f"{found['referred']:.1%} are referred, as unfamiliar or below a confidence of "
            f"{found['threshold']:.4f}. Plain accuracy on the rest: "
            f"{format_score(found['accuracy_of_the_rest'])}."
        )
