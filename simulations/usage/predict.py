"""`fedkanecoc predict`."""

import sys
from collections.abc import Sequence
from contextlib import nullcontext
from pathlib import Path

import numpy as np

from fedkanecoc.data.unlabelled import read_inputs
from fedkanecoc.inspection.verdicts import referral_threshold, verdicts
from simulations.spreadsheet import write_rows
from simulations.usage.opening import open_model


def predict(path: Path, inputs: Sequence[Path], refer: float | None, out: Path | None) -> None:
    model = open_model(path)
    threshold = None if refer is None else referral_threshold(model, refer)
    names, examples = read_inputs(inputs, model.spec)
    said = verdicts(model, model.logits(examples))
    columns = {
        "input": names,
        "predicted": [model.spec.class_names[number] for number in said.classes],
        "confidence": said.confidence.round(6).tolist(),
        "margin": said.margin.round(4).tolist(),
    }
    if threshold is not None:
        columns["refer"] = np.where(said.confidence < threshold, "true", "false").tolist()
    with (
        out.open("x", newline="", encoding="utf-8", errors="surrogateescape")
        if out
        else nullcontext(sys.stdout)
    ) as file:
        write_rows(file, [list(columns), *zip(*columns.values(), strict=True)])
