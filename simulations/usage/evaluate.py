"""`fedkanecoc evaluate`."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.hardware import standard_torch
from fedkanecoc.inspection.verdicts import referral_threshold, verdicts
from fedkanecoc.metrics import score
from simulations.reports.scores import SCORE_NAMES, format_score
from simulations.reports.terminal import plain_console, show_table
from simulations.usage.opening import open_model, open_rows


def evaluate(
    path: Path, flags: Mapping[str, Any], split: str | None, refer: float | None, as_json: bool
) -> None:
    model = open_model(path)
    words, rows = open_rows(path, model, flags, split)
    with standard_torch():  # as in the run, for the very same scores
        logits = model.logits(rows.examples)
    scores, referral = score(rows.labels, model.probabilities(logits)), {}
    if refer is not None:
        said, threshold = verdicts(model, logits), referral_threshold(model, refer)
        kept = (said.classes == rows.labels)[said.confidence >= threshold]
        referral = {
            "threshold": threshold,
            "referred": 1 - len(kept) / len(rows.labels),
            "accuracy_of_the_rest": float(np.mean(kept)) if len(kept) else None,
        }
    if as_json:
        print(json.dumps({"rows": len(rows.labels), **scores, **referral}, indent=2))
        return
    table = [[name, format_score(scores[key])] for key, name in SCORE_NAMES.items()]
    show_table([[f"On {words}", ""], *table])
    if referral:
        plain_console().print(
            f"Below a confidence of {threshold:.4f}, {referral['referred']:.1%} are referred. "
            f"Plain accuracy on the rest: {format_score(referral['accuracy_of_the_rest'])}."
        )
