"""From settings and data to the model and the recipe. Torch-only modules take it from here."""

from collections.abc import Sequence
from dataclasses import replace

import torch

from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.design import Design
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.schema import Schema
from fedkanecoc.seeds import generator
from fedkanecoc.settings import FEWEST_ROBUST_UPDATES, Settings, sample_size
from fedkanecoc.training.loop import Recipe

MAX_PARAMETERS = 250_000_000  # 1 GB a copy; the paper's model on 224 x 224 images has 120 million
MAX_COLUMNS = 8192  # of the closed form: 134 MB of sums from each client
MAX_PRIVATE_COLUMNS = 2048
MAX_HELD = 2_000_000_000  # by a robust aggregator: 8 GB

# The steps of SGD add up over a layer's inputs, so its rate is divided by their number.
_RATE, _MOST_RATE, _ADAM_RATE = 300, 0.5, 1e-3


def make_spec(settings: Settings, schema: Schema) -> ModelSpec:
    if len(schema.class_names) < 2:
        raise RunError(f"dataset: all rows are of the one class {schema.class_names[0]!r}.")
    codebook = None
    if settings.head == "ecoc":
        rng = generator(settings.seed, "codebook")
        rows = make_codebook(settings.codebook, len(schema.class_names), settings.bits, rng)
        codebook = tuple(map(tuple, rows.tolist()))
    settings = settings.without_unused()  # which would change the model's file, if nothing else
    symmetric = settings.augment and schema.can_turn
    in_rings = symmetric and settings.closed_form and settings.features == "pixels"
    return ModelSpec(
        **vars(schema),
        codebook=codebook,
        decoding=settings.decoding,
        kan=settings.kan,
        hidden=settings.hidden_widths,
        grid=settings.grid or (16 if in_rings else 4),
        order=settings.order,
        scale=settings.scale and settings.kan == "bspline",
        centred=settings.centred,
        feature_count=settings.feature_count
        * (settings.features == "filters" and not schema.columns),
        symmetric=symmetric,
    )


def make_model(settings: Settings, schema: Schema) -> Classifier:
    """The model at its random weights, before `fit_start`."""
    spec = make_spec(settings, schema)
    with torch.device("meta"):
        size = count_parameters(
            Classifier(replace(spec, refinements=len(settings.refinement_rounds)), None)
        )
    if size > MAX_PARAMETERS:
        raise RunError(
            f"The model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Lower hidden, grid, bits or image-size, or refine less often."
        )
    _check_clients(settings, spec, size)
    model = Classifier(spec, generator(settings.seed, "weights"))
    private = bool(settings.dp_epsilon)
    limit = MAX_PRIVATE_COLUMNS if private else MAX_COLUMNS
    if settings.closed_form and (columns := Design(model, private).width) > limit:
        raise RunError(
            f"The closed form would have {columns:,} unknowns a bit; the limit is {limit:,}. "
            + (
                "Use fewer features."
                if private
                else "Lower grid, order or feature-count, or take steps from --start random."
            )
        )
    return model


def _check_clients(settings: Settings, spec: ModelSpec, parameters: int) -> None:
    """What can be checked only once the sites are counted and the bits are known."""
    if settings.attackers > settings.clients and not settings.why_unused("attackers"):
        raise RunError(f"attackers: more than the {settings.clients} clients.")
    last_bit = max(settings.attacked_bits, default=0)
    if last_bit >= spec.networks and not settings.why_unused("attack-bits"):
        raise RunError(f"attack-bits: the bits are 0 to {spec.networks - 1}.")
    if not settings.robust:
        return
    sampled = sample_size(settings.clients, settings.participation)
    if (held := parameters * sampled) > MAX_HELD:
        raise RunError(
            f"aggregator: it would hold {held:,} numbers a round; the limit is {MAX_HELD:,}. "
            "Lower participation."
        )
    _, absent = settings.outages(sampled)
    updates = (sampled - absent) * sample_size(spec.networks, settings.bit_share) // spec.networks
    if updates < FEWEST_ROBUST_UPDATES:
        raise RunError(
            f"aggregator: {settings.aggregator} needs {FEWEST_ROBUST_UPDATES} updates of each bit "
            f"to leave one out, and a round would bring {updates}. Raise clients, participation "
            "or bit-share."
        )


def make_recipe(settings: Settings, spec: ModelSpec, class_weights: Sequence[float] = ()) -> Recipe:
    optimizer, rate = settings.optimizer, settings.learning_rate
    if optimizer == "auto":
        optimizer = "sgd" if settings.convex else "adam"
    if rate == "auto":
        rate = min(_RATE / spec.inputs, _MOST_RATE) if optimizer == "sgd" else _ADAM_RATE
    return Recipe(
        optimizer=optimizer,
        learning_rate=rate,
        schedule=settings.schedule,
        batch_size=settings.batch_size,
        # A symmetric filter bank gives the same features for every flip and turn.
        augment=spec.symmetric and not spec.feature_count,
        logit_adjustment=settings.logit_adjustment,
        class_weights=class_weights,
    )


def count_parameters(model: Classifier) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
