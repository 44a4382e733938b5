"""The page of `explain`."""

from io import BytesIO
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from fedkanecoc.data.splits import Split
from fedkanecoc.inspection.column_effects import Effect, column_effects
from fedkanecoc.inspection.edge_functions import Edge
from fedkanecoc.inspection.occlusion import Occlusion
from fedkanecoc.inspection.verdicts import verdicts
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from simulations.reports.charts import chart
from simulations.reports.templates import render

_FOR, _AGAINST, _COLUMNS_SHOWN = (213, 94, 0), (0, 114, 178), 4
_EFFECTS_SHOWN, _CLASSES_SHOWN, _DAYS_A_YEAR = 24, 10, 365.2425


def explanation_page(
    occlusion: Occlusion,
    drawn: Split,
    maps: np.ndarray,
    bit: int,
    edges: list[Edge],
    cases: list[tuple[str, np.ndarray]],
    table: list[list[str]],
    caption: str,
) -> str:
    """`maps` are those of the classes, from the `drawn` rows."""
    model = occlusion.model
    names, codebook = model.spec.class_names, model.spec.codebook or ()
    effects = column_effects(model, drawn.examples, occlusion.cover) if model.spec.columns else []
    return render(
        "explanation",
        is_table=bool(model.spec.columns),
        cases=[_case(occlusion, *case) for case in cases],
        maps=[
            (names[c], _shown(occlusion, maps[c], drawn.examples[drawn.labels == c].mean(axis=0)))
            for c in np.unique(drawn.labels)
        ],
        table=table,
        caption=caption,
        bit=bit,
        ones=[name for name, word in zip(names, codebook, strict=False) if word[bit] > 0],
        edges=[_edge(model, edge) for edge in edges],
        effects=[_effect(model.spec, effect) for effect in effects[:_EFFECTS_SHOWN]],
    )


def _case(occlusion: Occlusion, name: str, example: np.ndarray) -> dict[str, Any]:
    spec, (logits, hidden) = occlusion.model.spec, occlusion.logits(example)
    reading = occlusion.model.read(example[None, None])
    [label], [confidence], [margin], [unfamiliar], _ = verdicts(occlusion.model, reading)
    pulls = (logits - hidden).T * np.where(logits > 0, 1, -1)[:, None]  # towards each bit's vote
    return {
        "name": Path(name).name,
        "predicted": spec.class_names[label],
        "confidence": confidence,
        "margin": margin,
        "unfamiliar": unfamiliar,
        "image": None
        if spec.columns
        else _png(example[..., :3] if spec.shape[2] > 2 else example[..., 0]),
        "map": _shown(occlusion, occlusion.support(example, label), example),
        "bits": [
            {
                "logit": logit,
                "agrees": (logit > 0) == (sign > 0),
                "map": _shown(occlusion, pull, example),
            }
            for logit, pull, sign in zip(
                logits, pulls, spec.codebook[label] if spec.codebook else (), strict=False
            )
        ],
    }


def _shown(occlusion: Occlusion, support: np.ndarray, example: np.ndarray) -> Any:
    """The weightiest columns, or a PNG of the regions' colours on the image in grey."""
    if columns := occlusion.model.spec.columns:
        return [(columns[i], support[i]) for i in np.argsort(-np.abs(support))[:_COLUMNS_SHOWN]]
    share = (support / (np.abs(support).max() or 1))[occlusion.regions] * 0.85
    grey = 80 + example.mean(axis=2, keepdims=True) * 175 / 255
    return _png(grey + np.abs(share) * (np.where(share > 0, _FOR, _AGAINST) - grey))


def _png(pixels: np.ndarray) -> bytes:
    file = BytesIO()
    Image.fromarray(pixels.astype(np.uint8)).save(file, "PNG")
    return file.getvalue()


def _effect(spec: ModelSpec, effect: Effect) -> dict[str, Any]:
    """A chart for a span of values, and a table for a few, and for a missing one."""
    name, kind = spec.columns[effect.column], spec.types[effect.column]
    # Of two classes, one's effect is the other's with its sign turned.
    classes = [1] if len(spec.class_names) == 2 else range(len(spec.class_names))[:_CLASSES_SHOWN]

    plot, levels = None, {}
    if effect.is_continuous:
        x = 1970 + effect.values / _DAYS_A_YEAR if kind.kind == "date" else effect.values
        lines = {spec.class_names[c]: (x, effect.effects[:, c]) for c in classes}
        plot = chart(lines, f"{name}, as a year" if kind.kind == "date" else name)
    else:
        labels = kind.categories or [f"{value:g}" for value in effect.values]
        levels = dict(zip(labels, effect.effects, strict=True))
    if effect.of_missing is not None:
        levels["(missing)"] = effect.of_missing

    rows = [[label, *(f"{own[c]:+.2f}" for c in classes)] for label, own in levels.items()]
    header = ["", *(spec.class_names[c] for c in classes)]
    return {"name": name, "plot": plot, "table": [header, *rows] if rows else None}


def _input_name(spec: ModelSpec, number: int) -> str:
    column, asks, category = spec.column_inputs[number]
    if asks == "is category":
        return f"{spec.columns[column]} is {spec.types[column].categories[category]}"
    return spec.columns[column] + (" is missing" if asks == "is missing" else "")


def _edge(model: Model, edge: Edge) -> tuple[str, Any]:
    spec, x = model.spec, edge.x
    if edge.layer:
        source = f"hidden {edge.layer}.{edge.source}"
    elif spec.module:
        source = f"stem output {edge.source}"
    elif spec.columns:
        source = _input_name(spec, edge.source)
    elif not spec.reads_pixels:
        source = (
            f"{'filter' if edge.source < spec.feature_count else 'backbone'} feature {edge.source}"
        )
    else:
        source = "pixel row {}, column {}, channel {}".format(
            *np.unravel_index(edge.source, spec.shape)
        )
    if edge.layer < len(spec.hidden):
        target = f"hidden {edge.layer + 1}.{edge.target}"
    else:
        target = "the logit" if spec.codebook else spec.class_names[edge.target]
    unit = "on the grid"
    if spec.kan in ("fast", "faster"):
        unit = "after the layer norm"
    elif spec.columns and model.features and not (edge.layer or spec.module):
        x, unit = model.features.off_grid(x, edge.source), "in its own units"
    return f"{source} → {target}", chart({"": (x, edge.y)}, f"input, {unit}")
