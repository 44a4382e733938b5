"""`fedkanecoc explain`."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.data.splits import Split
from fedkanecoc.data.unlabelled import read_inputs
from fedkanecoc.errors import RunError
from fedkanecoc.hardware import standard_torch
from fedkanecoc.inspection.edge_functions import strongest_edges
from fedkanecoc.inspection.occlusion import Occlusion
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.model import Model
from fedkanecoc.seeds import generator
from simulations.reports.explanation_page import explanation_page
from simulations.reports.terminal import plain_console, show_table
from simulations.usage.opening import open_model, run_of
from simulations.usage.selection import select_rows

MAX_EXAMPLES = 20
_EDGES, _ROWS = 9, 256  # of each layer; behind the class maps, and again behind their check
_ROWS_WITH_BACKBONE, _MOST_BACKGROUND = 16, 2000


@standard_torch()
def explain(
    path: Path,
    inputs: Sequence[Path],
    flags: Mapping[str, Any],
    bit: int,
    out: Path | None,
    factory: Factory | None = None,
) -> None:
    model = open_model(path, factory)
    if model.spec.is_volume or model.spec.is_multi_label:
        raise RunError("explain is for tables and 2D images with one class each.")
    if bit >= model.head.questions:
        raise RunError(
            f"bit: this model has the bits 0 to {model.head.questions - 1}."
            if model.spec.codebook
            else "bit: the softmax head has no bits."
        )
    chosen = select_rows(run_of(path), model.spec, flags, None if "dataset" in flags else "val")
    words, rows = chosen.words, Split(_best_framing(model, chosen.framings), chosen.labels)
    rng = generator(0, "explain")
    drawn, checked = _two_samples(rows, _ROWS_WITH_BACKBONE if model.spec.backbone else _ROWS, rng)
    names, framings = [f"One of {words}"], checked.examples[:1, None]
    if inputs:
        names, framings = read_inputs(inputs, model.spec)
    if len(names) > MAX_EXAMPLES:
        raise RunError(f"The inputs hold {len(names):,} examples; the limit is {MAX_EXAMPLES}.")
    occlusion = Occlusion(
        model, np.asarray(rows.examples[:: len(rows.labels) // _MOST_BACKGROUND + 1])
    )
    maps = occlusion.class_maps(drawn.examples, drawn.labels)
    check = occlusion.faithfulness(checked.examples, checked.labels, maps, rng)
    table = [
        ["A fifth of the regions hidden", "Accuracy"],
        ["None", f"{check.whole:.3f}"],
        ["At random", f"{check.at_random:.3f}"],
        ["Highest in the map of the predicted class", f"{check.by_class_map:.3f}"],
        ["Highest in the example's own map", f"{check.by_own_map:.3f}"],
    ]
    caption = f"On {len(checked.labels)} of {words}, none of them behind the class maps."
    edges = strongest_edges(model, drawn.examples, bit, _EDGES)
    cases = list(zip(names, _best_framing(model, framings), strict=True))
    out = out or (path / "explain.html" if path.is_dir() else path.with_suffix(".html"))
    page = explanation_page(occlusion, drawn, maps, bit, edges, cases, table, caption)
    out.write_text(page, encoding="utf-8", errors="replace")
    show_table(table, caption)
    plain_console().print(f"Explanation: {out.absolute()}")


def _best_framing(model: Model, framings: np.ndarray) -> np.ndarray:
    return framings[:, 0] if framings.shape[1] == 1 else model.read(framings).examples


def _two_samples(rows: Split, count: int, rng: np.random.Generator) -> tuple[Split, Split]:
    """Disjoint, and each with as many rows of every class as it has."""
    if len(rows.labels) < 2:
        raise RunError("An explanation needs at least 2 labelled rows.")
    classes = np.unique(rows.labels)
    each = 2 * -(-count // len(classes))
    chosen = np.concatenate(
        [rng.permutation(np.flatnonzero(rows.labels == c))[:each] for c in classes]
    )
    sample = Split(np.asarray(rows.examples[chosen]), rows.labels[chosen])
    return sample.take(np.arange(0, len(chosen), 2)), sample.take(np.arange(1, len(chosen), 2))
