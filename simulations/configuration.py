"""Where settings come from. Explicit values beat a file's, then a preset's, then the defaults."""

import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, describe, setting_names
from fedkanecoc.settings.fields import LARGEST_FILTER_SIDE
from simulations.own_settings import own_settings

PRESETS = Path(__file__).with_name("presets")
_DECIDING = (
    *("mode", "model", "stem", "head", "codebook", "strategy", "aggregator", "dp-epsilon"),
    *("dataset", "layout", "site-column", "partition", "rounds", "start-from"),
    *("label-column", "group-column", "image-column", "keep-columns", "crop"),
    *("backbone", "filter-size", "features"),
    *("kan", "hidden", "dp-public", "secure-aggregation", "sums-limit"),
)
# After a single step, clients cannot have drifted apart, however skewed their labels. But it takes
# many such rounds, so a run of few rounds, or of another strategy, trains for whole epochs.
_SHORT_ROUNDS = {
    "strategy": "fedadam",
    "rounds": 1500,
    "local-steps": 1,
    "batch-size": 32,
    "evaluate-every": 25,
}
_LONG_ROUNDS = {"batch-size": 32}
_FEWEST_SHORT_ROUNDS = 300
_PRIVATE_ROUNDS = {"rounds": 200, "batch-size": 1024, "evaluate-every": 20}
_PRIVATE_FEATURES = 96  # each brings noise
_MASKED_EVALUATE_EVERY = 10  # rounds; scores on the nodes take two more exchanges
_HINGE_STEPS_UNDER_A_LIMIT = 6
_JITTER_FOR_UNSEEN_SITES = 3
_LEAST_SIDE, _SMALL_SIDE, _BACKBONE_SIDE = 4, 28, 224


def preset_names(folder: Path = PRESETS) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.toml"))


def read_toml(path: Path) -> dict[str, Any]:
    try:
        values = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, UnicodeError, tomllib.TOMLDecodeError) as error:
        raise RunError(f"Cannot read {path} as UTF-8 TOML: {error}") from error
    if not values:
        raise RunError(f"{path} holds no settings.")
    return values


def read_source(source: str | None) -> dict[str, Any]:
    """The values that a command's PRESET or FILE.toml argument stands for."""
    if source is None:
        return {}
    if source.lower().endswith(".toml"):
        return read_toml(Path(source))
    return {"preset": source}


def resolve(explicit: Mapping[str, Any], spare: Collection[str] = ()) -> Settings:
    """The settings of a new run. This loads the user's code, to learn which settings it declares.
    The names in `spare` may go undeclared, and are then left out."""
    values = preset_values(explicit.get("preset", "")) | dict(explicit)
    if str(values.get("mode", "federated")).lower() == "federated" and "scale" not in explicit:
        values.pop("scale", None)  # so that a centralized preset can be federated
    if "dp-delta" in values and "dp-epsilon" not in values:
        raise RunError("dp-delta: gives no privacy without dp-epsilon.")
    if values.get("start-from"):
        from simulations.stored_start import with_stored_architecture

        values = with_stored_architecture(values)

    built_in = {name: value for name, value in values.items() if name in setting_names()}
    own, dormant = own_settings(_deciding(built_in), values)
    unknown = {k: v for k, v in values.items() if k not in {*built_in, *own, *dormant, *spare}}
    values = built_in | own
    return Settings.parse(_implied(values, own) | values | unknown, own)


def _deciding(values: Mapping[str, Any], own: Collection[str] = ()) -> Settings:
    """Only those settings that decide the defaults of others, or name a user's code."""
    deciding = {name: values[name] for name in (*_DECIDING, *own) if name in values}
    return Settings.parse(_implied_by_privacy(deciding) | deciding, own)


def _implied(values: Mapping[str, Any], own: Collection[str]) -> dict[str, Any]:
    """The defaults that follow from other settings, and from the data."""
    deciding, implied = _deciding(values, own), _implied_by_privacy(values)
    if "image-column" not in values and deciding.data == "table":
        implied["image-column"] = _image_column(deciding)
        deciding = deciding.model_copy(update={"image_column": implied["image-column"]})
    if "partition" not in values and _has_sites(deciding):
        implied["partition"] = "natural"
    if values.get("hold-out-site", "") != "":
        implied["jitter"] = _JITTER_FOR_UNSEEN_SITES
    if deciding.sums_limit and deciding.mode == "federated":
        implied["hinge-steps"] = _HINGE_STEPS_UNDER_A_LIMIT
    if deciding.module:
        implied |= _module_defaults(deciding, values)
    if deciding.strategy == "dp-sgd":
        implied |= _PRIVATE_ROUNDS
    if deciding.dp_epsilon and not deciding.dp_public:
        implied["feature-count"] = _PRIVATE_FEATURES
    if deciding.data == "nodes" and deciding.is_masked(is_deployed=True):
        implied.setdefault("evaluate-every", _MASKED_EVALUATE_EVERY)
    if "image-size" not in values and (deciding.has_image_files or deciding.data == "nodes"):
        features = values.get("features", implied.get("features", deciding.features))
        implied["image-size"] = _image_size(deciding, str(features).lower() == "pixels")
    return implied


def _image_column(settings: Settings) -> str:
    from fedkanecoc.data.lists import with_image_column
    from fedkanecoc.data.sources import naming

    with naming(settings.dataset):
        return with_image_column(settings).image_column


def _image_size(settings: Settings, reads_pixels: bool) -> int:
    """The images' own, up to what the features can use. Nothing of a private run's data decides."""
    from fedkanecoc.data.sources import usual_image_shape

    if settings.dp_epsilon and settings.backbone:
        return _BACKBONE_SIDE
    if settings.dp_epsilon or settings.start_from:
        return _SMALL_SIDE
    shape = usual_image_shape(settings) or ()
    if reads_pixels and settings.module in ("", "mlp"):  # where each has weights of its own
        largest = _SMALL_SIDE
    else:
        largest = _BACKBONE_SIDE if settings.backbone and len(shape) < 3 else LARGEST_FILTER_SIDE
    largest = max(largest, min(settings.filter_size, _BACKBONE_SIDE))
    return max(_LEAST_SIDE, min(max(shape, default=largest), largest))


def _implied_by_privacy(values: Mapping[str, Any]) -> dict[str, Any]:
    """The closed form, if the model has one."""
    try:
        is_private = float(values.get("dp-epsilon", 0)) != 0
    except (TypeError, ValueError):  # which is named when the settings are checked
        is_private = False
    if not is_private:
        return {}
    architecture = {
        name: values[name] for name in ("model", "stem", "kan", "hidden") if name in values
    }
    return {"strategy": "oneshot" if Settings.parse(architecture).convex else "dp-sgd"}


def _module_defaults(deciding: Settings, values: Mapping[str, Any]) -> dict[str, Any]:
    """The default recipe is made for the closed form, which a torch module does not have."""
    defaults: dict[str, Any] = {} if deciding.backbone else {"features": "pixels"}
    if deciding.model != "kan":
        defaults["head"] = "softmax"
    if deciding.mode != "federated" or deciding.dp_epsilon:
        return defaults
    has_own_rounds = values.keys() & {"strategy", "local-epochs", "local-steps"} or deciding.robust
    if has_own_rounds or ("rounds" in values and deciding.rounds < _FEWEST_SHORT_ROUNDS):
        return defaults | _LONG_ROUNDS
    return defaults | _SHORT_ROUNDS


def _has_sites(settings: Settings) -> bool:
    if settings.site_column and not settings.why_unused("site-column"):
        return True
    if settings.data in ("digits", "medmnist", "nodes"):
        return False
    from fedkanecoc.data.sources import has_sites  # which takes a moment to import

    return has_sites(settings)


def unused_notes(settings: Settings, explicit: Mapping[str, Any]) -> list[str]:
    """A line for each setting that was changed in vain."""
    baseline = preset_values(settings.preset)
    changed = [
        name
        for name, value in settings.to_dict().items()
        if name in explicit and name in setting_names()
        if value != baseline.get(name, describe(name)["default"])
    ]
    dropped = [name for name in explicit if name not in settings.to_dict()]
    reasons = {name: settings.why_unused(name) for name in (*changed, *dropped)}
    return [
        f"{name} has no effect, because {reason}." for name, reason in reasons.items() if reason
    ]


def preset_values(name: object) -> dict[str, Any]:
    """A preset may itself start from another."""
    if name == "":
        return {}
    if name not in preset_names():
        raise RunError(f"preset = {name!r}: unknown; choose from {', '.join(preset_names())}.")
    values = read_toml(PRESETS / f"{name}.toml")
    return preset_values(values.get("preset", "")) | values
