"""`fedkanecoc predict`."""

import io
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.data.unlabelled import read_inputs
from fedkanecoc.inspection.harmonisation import harmonised
from fedkanecoc.inspection.verdicts import referral_threshold, verdicts
from fedkanecoc.models.architectures import Factory
from simulations.predictions import PROBABILITY
from simulations.process import discard_output
from simulations.spreadsheet import write_rows
from simulations.usage.opening import open_site_model


def predict(
    path: Path,
    inputs: Sequence[Path],
    refer: float | None,
    out: Path | None,
    factory: Factory | None = None,
    site: str | None = None,
    harmonise: bool = False,
) -> None:
    model = open_site_model(path, site, factory)
    threshold = None if refer is None else referral_threshold(model, refer)
    names, framings = read_inputs(inputs, model.spec)
    reading = model.read(framings)
    reading = harmonised(model, reading) if harmonise else reading
    said, classes = verdicts(model, reading), np.array(model.spec.class_names)

    columns: dict[str, list[Any]] = {"input": names}
    if model.spec.is_multi_label:
        probabilities = model.probabilities(reading.logits)
        columns["predicted"] = ["|".join(classes[row > 0.5]) for row in probabilities]
        for name, shares in zip(classes, probabilities.T, strict=True):
            columns[PROBABILITY + name] = shares.round(6).tolist()
    else:
        columns["predicted"] = classes[said.classes].tolist()
        columns["confidence"] = said.confidence.round(6).tolist()
        columns["margin"] = said.margin.round(4).tolist()
    if threshold is not None:
        columns["refer"] = _as_words(said.referred(threshold))
    if model.familiarity:
        columns["unfamiliar"] = _as_words(said.unfamiliar)
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    if out:
        with out.open("x", newline="", encoding="utf-8", errors="surrogateescape") as file:
            write_rows(file, rows)
    else:
        _print_rows(rows)


def _as_words(flags: np.ndarray) -> list[str]:
    return np.where(flags, "true", "false").tolist()


def _print_rows(rows: Sequence[Sequence[object]]) -> None:
    """Into a file or a pipe as UTF-8, whatever the terminal's encoding."""
    if isinstance(sys.stdout, io.TextIOWrapper) and not sys.stdout.isatty():
        sys.stdout.reconfigure(encoding="utf-8", errors="surrogateescape")
    try:
        write_rows(sys.stdout, rows)
        sys.stdout.flush()
    except BrokenPipeError:
        discard_output(sys.stdout)
