"""The settings of a run that starts from a stored model."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedkanecoc import plugins
from fedkanecoc.errors import RunError
from fedkanecoc.features import weights
from fedkanecoc.models.files import model_file, read_spec
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.settings import Settings

_ZERO_IS_AUTO = ("grid", "feature-count")


def with_stored_architecture(values: Mapping[str, Any]) -> dict[str, Any]:
    """The model decides those settings that describe it. Other values for them are refused."""
    path = model_file(Settings.parse({"start-from": values["start-from"]}).start_from)
    stored = _settings_of(read_spec(path))
    for name in stored.keys() & values.keys():
        [given] = (
            Settings.parse({name: values[name]})
            .model_dump(include={name.replace("-", "_")})
            .values()
        )
        if plugins.is_reference(str(given)):  # which is checked against the weights
            stored[name] = given
        elif name == "backbone" and Path(given).is_absolute() and stored[name]:
            stored[name] = str(weights.locate(given))  # which is then found by its hash
        elif given != stored[name] and not (name in _ZERO_IS_AUTO and given == 0):
            raise RunError(f"{name}: the model of start-from has {stored[name]!r}, not {given!r}.")

    for name in ("model", "stem"):
        if ":" in stored[name] and name not in values:
            raise RunError(
                f"start-from: that model was built by {stored[name]}, and a model file never runs "
                f"code by itself. Name that function with --{name} FILE.py:FUNCTION."
            )
    return dict(values) | stored


def _settings_of(spec: ModelSpec) -> dict[str, Any]:
    values: dict[str, Any] = {"model": "kan", "stem": ""}
    if spec.module and spec.module.stem_width:
        values |= {"stem": spec.module.name, "stem-width": spec.module.stem_width}
    elif spec.module:
        values["model"] = spec.module.name

    values |= {"head": "ecoc", "decoding": spec.decoding} if spec.codebook else {"head": "softmax"}
    if spec.is_multi_label:  # which has a bit for each finding, whatever the settings say
        del values["head"]
    if not (spec.columns or spec.reads_pixels):
        values["backbone"] = spec.backbone.name if spec.backbone else ""
    if spec.backbone and not spec.feature_count:
        values["features"] = "backbone"
    elif spec.feature_count:
        values |= {"features": "filters", "feature-count": spec.feature_count}
    elif not spec.columns:
        values["features"] = "pixels"
    if values["model"] == "kan":
        values |= {"kan": spec.kan, "hidden": ",".join(map(str, spec.hidden)), "grid": spec.grid}
        values |= {"order": spec.order, "centred": spec.centred}
    return values
