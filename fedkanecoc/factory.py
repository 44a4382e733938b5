"""From the settings to a model, and to the stages that train it. What lies below knows no settings.

`simulations.build` adds the federation and its strategy.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import ceil
from typing import Any

from fedkanecoc import limits, plugins
from fedkanecoc.algorithms.base import Algorithm
from fedkanecoc.algorithms.centralized import Centralized
from fedkanecoc.algorithms.closed_form import ClosedForm
from fedkanecoc.algorithms.stages import Stages
from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.data.own_codebooks import load_codebook
from fedkanecoc.errors import RunError
from fedkanecoc.features.backbone import describe_backbone
from fedkanecoc.fitting.personal import EPOCHS, STRENGTHS
from fedkanecoc.fitting.ridge import Fit
from fedkanecoc.fitting.start import Start, fit_start
from fedkanecoc.fitting.step_sizes import (
    USUAL_MOMENTUM,
    StepSizes,
    step_sizes_for_epochs,
    step_sizes_for_rounds,
)
from fedkanecoc.fitting.symmetry import can_choose_symmetry
from fedkanecoc.fitting.uploads import bytes_of_sums
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.files import load_model, model_file, read_spec
from fedkanecoc.models.kinds import build_model
from fedkanecoc.models.model import Model
from fedkanecoc.models.modules import ModuleModel
from fedkanecoc.models.spec import ModelSpec, ModuleSpec
from fedkanecoc.queries.personal import PersonalPlan
from fedkanecoc.schema import Schema
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.settings.fields import CODEBOOKS, LARGEST_FILTER_SIDE, STRATEGIES
from fedkanecoc.shares import sample_size
from fedkanecoc.sizing import sized, sized_to_cost
from fedkanecoc.training.loop import Recipe

_GRID, _GRID_OF_RINGS = 4, 16
_FEATURES, _FEATURES_OF_LARGE_IMAGES = 640, 1600
_LARGEST_VOLUME_SIDE = 32
# The steps of SGD add up over a dense layer's inputs, so its rate is divided by their number.
_SGD_RATE_TIMES_INPUTS, _MOST_KAN_RATE, _MOST_MLP_RATE = 300, 0.5, 0.3
_MODULE_SGD_RATES = {"cosine": 0.03, "constant": 0.01}  # of other modules, by schedule
_ADAM_RATE, _MODULE_ADAM_RATE = 1e-3, 2e-3
_SERVER_RATE, _SERVER_RATE_AFTER_CLOSED_FORM, _MODULE_SERVER_RATE = 0.1, 1e-3, 5e-3
_MODULE_FEDAVGM_MOMENTUM = 0.6
_PRIVATE_KAN_RATE, _PRIVATE_MODULE_RATE, _PRIVATE_SGD_RATE = 0.3, 0.005, 1.0  # of DP-SGD
_GOING_ON = 0.1  # of the rates that suit random weights, for weights that are trained already
_WITH_MOMENTUM = ("fedavgm", "fedadam", "fedyogi")


def make_model(
    settings: Settings, schema: Schema, unknowns: int = 0, is_masked: bool = False
) -> Model:
    """The model before any fit: at random weights, or as it was stored. Unless the settings give
    its size, a single layer gets no more than `unknowns`, if that is not 0. Masks leave room for
    fewer sums under `sums-limit`."""
    limits.check_data(settings, schema)
    if settings.start_from:
        return _stored_model(settings, schema)
    spec = make_spec(settings, schema)
    if unknowns and _may_shrink(settings):
        spec = sized(spec, unknowns)
    if settings.without_unused().sums_limit:
        spec = _within_sums_limit(settings, spec, is_masked)
    limits.check_before_building(settings, spec)
    model = build_model(spec, generator(settings.seed, "weights"), module_factory(settings))
    limits.check_model(settings, model)
    if isinstance(model, ModuleModel) and spec.module:
        module = spec.module._replace(untrained_digest=model.untrained_digest())
        model.spec = replace(spec, module=module)
    return model


def stored_schema(settings: Settings) -> Schema | None:
    """That of the model to start from, if there is one."""
    return read_spec(model_file(settings.start_from)).schema if settings.start_from else None


def make_spec(settings: Settings, schema: Schema) -> ModelSpec:
    if len(schema.class_names) < 2:
        raise RunError(f"dataset: all rows are of the one class {schema.class_names[0]!r}.")
    settings = settings.without_unused()  # which would change the model's file, if nothing else
    symmetric = settings.augment and schema.can_turn
    if schema.is_volume and settings.features == "pixels":  # whose voxels are never turned
        symmetric = False
    in_rings = symmetric and settings.closed_form and settings.features == "pixels"
    has_filters = settings.features == "filters" and not schema.columns
    has_backbone = settings.backbone and not schema.columns
    usual_side = _LARGEST_VOLUME_SIDE if schema.is_volume else LARGEST_FILTER_SIDE
    is_large = not schema.is_volume and min(schema.shape[:2]) >= usual_side
    affords_more = is_large and settings.closed_form and not has_backbone
    feature_count = settings.feature_count or (
        _FEATURES_OF_LARGE_IMAGES if affords_more else _FEATURES
    )
    return ModelSpec(
        **schema.fields(),
        codebook=_codebook(settings, schema),
        decoding=settings.decoding,
        kan=settings.kan,
        hidden=settings.hidden_widths,
        grid=settings.grid or (_GRID_OF_RINGS if in_rings else _GRID),
        order=settings.order,
        scale=settings.scale,
        centred=settings.centred,
        feature_count=feature_count if has_filters else 0,
        filter_side=settings.filter_size or usual_side,
        backbone=describe_backbone(settings.backbone, settings.backbone_size)
        if has_backbone
        else None,
        symmetric=symmetric,
        module=_module_spec(settings) if settings.module else None,
    )


def module_factory(settings: Settings) -> Factory | None:
    """The user's function, if the settings name one for the model or its stem."""
    return plugins.load(settings.module) if plugins.is_reference(settings.module) else None


def make_stages(
    settings: Settings,
    spec: ModelSpec,
    make_steps: Callable[[Settings, Recipe], Algorithm[Any]],
    workers: int = 1,
    **options: Any,
) -> Stages:
    """The start, and then what `make_steps` makes of the settings once their `auto` is known.
    `workers` threads fit the start, and `options` go to `Stages`."""
    is_oneshot = settings.strategy == "oneshot"

    def make_algorithm(start: Start) -> Algorithm[Any]:
        if is_oneshot:
            return ClosedForm(start)
        used = with_auto_resolved(settings, spec, start.step_sizes)
        return make_steps(used, make_recipe(settings, spec, start))

    fit = partial(
        fit_start,
        closed_form=settings.closed_form,
        balance_classes=settings.balance_classes,
        seed=settings.seed,
        jitter=settings.without_unused().jitter,
        balance_sites=_balances_sites(settings, spec),
        hinge_steps=settings.without_unused().hinge_steps,
        try_symmetry=_may_be_turnable(settings, spec),
        keep_features=bool(settings.start_from),
        size_steps=None if is_oneshot else partial(_step_sizes, settings),
        workers=workers,
    )
    return Stages(fit, make_algorithm, **options)


def make_centralized(
    settings: Settings, spec: ModelSpec, client: int = 0, **options: Any
) -> Stages:
    def make_steps(used: Settings, recipe: Recipe) -> Centralized:
        return Centralized(used.epochs, recipe, used.seed, client)

    return make_stages(settings, spec, make_steps, **options)


def with_auto_resolved(
    settings: Settings, spec: ModelSpec, derived: StepSizes | None = None
) -> Settings:
    """With the value that each `auto` stands for. `derived` comes from the closed form."""
    optimizer = settings.optimizer
    if optimizer == "auto":
        is_federated_module = spec.module and settings.mode == "federated"
        suits_sgd = (settings.convex or is_federated_module) and settings.strategy != "dp-sgd"
        optimizer = "sgd" if suits_sgd else "adam"
    if spec.module:
        sgd_rate, adam_rate = _MODULE_SGD_RATES[settings.schedule], _MODULE_ADAM_RATE
        if settings.model == "mlp":
            sgd_rate = min(_SGD_RATE_TIMES_INPUTS / spec.inputs, _MOST_MLP_RATE)
            if settings.strategy == "scaffold":  # which diverges at the rate that suits FedAvg
                sgd_rate /= 10
        momentum = _MODULE_FEDAVGM_MOMENTUM if settings.strategy == "fedavgm" else USUAL_MOMENTUM
        server_rate = _MODULE_SERVER_RATE
    else:
        sgd_rate, adam_rate = min(_SGD_RATE_TIMES_INPUTS / spec.inputs, _MOST_KAN_RATE), _ADAM_RATE
        sgd_rate, momentum = derived or (sgd_rate, USUAL_MOMENTUM)
        server_rate = _SERVER_RATE_AFTER_CLOSED_FORM if derived else _SERVER_RATE
    learning_rate = sgd_rate if optimizer == "sgd" else adam_rate
    if settings.start_from:
        learning_rate *= _GOING_ON
        server_rate = server_rate * _GOING_ON if spec.module else _SERVER_RATE_AFTER_CLOSED_FORM
    if settings.strategy == "dp-sgd":
        learning_rate = _private_rate(settings, spec, optimizer)
    values = {"optimizer": optimizer, "learning_rate": learning_rate, "server_rate": server_rate}
    if settings.strategy in STRATEGIES:  # a user's own decides for itself what auto means
        values["server_momentum"] = momentum if settings.strategy in _WITH_MOMENTUM else 0.0
    automatic = {name: value for name, value in values.items() if getattr(settings, name) == "auto"}
    return settings.model_copy(update=automatic)


def make_recipe(settings: Settings, spec: ModelSpec, start: Start = Start()) -> Recipe:  # noqa: B008
    settings = with_auto_resolved(settings, spec, start.step_sizes)
    return Recipe(
        optimizer=settings.optimizer,
        learning_rate=float(settings.learning_rate),
        schedule=settings.schedule,
        batch_size=settings.batch_size,
        # A symmetric filter bank gives the same features for every flip and turn.
        augment=spec.symmetric and spec.reads_pixels,
        logit_adjustment=settings.logit_adjustment,
        class_weights=start.class_weights,
        prevalence=start.prevalence,
    )


def make_personal_plan(settings: Settings, model: Model, start: Start) -> PersonalPlan:
    recipe = replace(make_recipe(settings, model.spec), class_weights=start.class_weights)
    if settings.learning_rate == "auto" and not settings.start_from:
        recipe = replace(recipe, learning_rate=recipe.learning_rate * _GOING_ON)

    method, strength = settings.personal_method, settings.personal_strength
    strengths = STRENGTHS if strength == "auto" else (strength,)
    candidates = {"closed-form": strengths, "fine-tune": EPOCHS}.get(method, (0.0,))
    return PersonalPlan(
        method, candidates, recipe, settings.seed, _balances_sites(settings, model.spec)
    )


def _may_shrink(settings: Settings) -> bool:
    return settings.convex and not (settings.grid or settings.feature_count)


def _within_sums_limit(settings: Settings, spec: ModelSpec, is_masked: bool) -> ModelSpec:
    tries_symmetry = _may_be_turnable(settings, spec) and can_choose_symmetry(spec)
    steps = settings.without_unused().hinge_steps
    cost = partial(
        bytes_of_sums, is_masked=is_masked, tries_symmetry=tries_symmetry, hinge_steps=steps
    )
    most = settings.sums_limit * 1e6
    if _may_shrink(settings):
        spec = sized_to_cost(spec, cost, most)
    if cost(spec) > most:
        advice = "" if _may_shrink(settings) else " Without grid and feature-count, it can shrink."
        raise RunError(
            f"sums-limit: the model needs {ceil(cost(spec) / 1e4) / 100:g} MB a client.{advice}"
        )
    return spec


def _private_rate(settings: Settings, spec: ModelSpec, optimizer: str) -> float:
    if optimizer == "sgd":
        return _PRIVATE_SGD_RATE
    return _PRIVATE_MODULE_RATE if spec.module else _PRIVATE_KAN_RATE


def _stored_model(settings: Settings, schema: Schema) -> Model:
    """Without its calibration, which the run makes anew. More classes get a new code."""
    model = load_model(model_file(settings.start_from), module_factory(settings))
    if model.spec.scale and settings.mode == "federated":
        raise RunError("start-from: splines with a separate scale cannot be averaged.")
    spec = replace(
        model.spec,
        has_familiarity=False,
        temperature=1,
        confidence_percentiles=(),
        finding_calibration=(),
    )
    if schema.class_names != spec.class_names:
        codebook = _codebook(settings, schema)
        spec = replace(spec, class_names=schema.class_names, codebook=codebook, erased=())
        features, model = model.features, build_model(spec, generator(settings.seed, "weights"))
        model.features = features
    model.spec, model.familiarity = spec, None
    limits.check_model(settings, model)
    return model


def _balances_sites(settings: Settings, spec: ModelSpec) -> bool:
    """In a table, a site's mix of classes mostly follows from its patients, and is worth
    knowing."""
    return bool(settings.effective().get("balance-sites")) and not spec.columns


def _may_be_turnable(settings: Settings, spec: ModelSpec) -> bool:
    """Whether the data is to decide that."""
    is_open = settings.effective().get("turnable") == "auto" and settings.augment
    return is_open and settings.closed_form and len(set(spec.shape[:-1])) == 1


def _codebook(settings: Settings, schema: Schema) -> tuple[tuple[int, ...], ...] | None:
    rng, classes = generator(settings.seed, "codebook"), schema.class_names
    if schema.is_multi_label:
        rows = make_codebook("one-vs-all", len(classes), 0, rng)
    elif settings.head != "ecoc":
        return None
    elif settings.codebook in CODEBOOKS:
        rows = make_codebook(settings.codebook, len(classes), settings.bits, rng)
    else:
        rows = load_codebook(settings, classes, rng)
    return tuple(map(tuple, rows.tolist()))


def _module_spec(settings: Settings) -> ModuleSpec:
    options = settings.options_of(module_factory(settings))
    spec = ModuleSpec(plugins.short_name(settings.module), settings.seed, tuple(options.items()))
    return spec._replace(stem_width=settings.stem_width) if settings.stem else spec


def _step_sizes(settings: Settings, fit: Fit) -> StepSizes:
    if settings.mode != "federated":
        return step_sizes_for_epochs(fit, epochs=settings.epochs, batch_size=settings.batch_size)
    sampled = sample_size(settings.training_clients, settings.participation)
    _, absent = settings.outages(sampled)
    steps_per_pass = max(1, fit.rows / settings.training_clients / settings.batch_size)
    if settings.server_momentum != "auto":
        momentum: float | None = settings.server_momentum
    else:
        momentum = None if settings.strategy in _WITH_MOMENTUM else 0.0
    return step_sizes_for_rounds(
        fit,
        rounds=settings.rounds,
        heard_share=(sampled - absent) / settings.training_clients,
        local_steps=settings.local_steps or settings.local_epochs * steps_per_pass,
        momentum=momentum,
    )
