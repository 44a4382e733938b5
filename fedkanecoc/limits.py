"""What is refused once the data is known, before any training."""

from dataclasses import replace

import torch
from torch import nn

from fedkanecoc.errors import RunError
from fedkanecoc.models.bank import make_bank
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.shares import FEWEST_ROBUST_UPDATES, sample_size
from fedkanecoc.training.personal import IN_ROUNDS, own_tensors

MAX_PARAMETERS = 250_000_000  # 1 GB a copy; the paper's model on 224 x 224 images has 120 million
MAX_COLUMNS = 8192  # of the closed form: 134 MB of sums from each client
MAX_PRIVATE_COLUMNS = 2048
MAX_HELD = 2_000_000_000  # by a robust aggregator: 8 GB


def count_parameters(network: nn.Module) -> int:
    return sum(parameter.numel() for parameter in network.parameters() if parameter.requires_grad)


def check_data(settings: Settings, schema: Schema) -> None:
    if not schema.is_multi_label:
        return
    used = settings.effective()
    refused = {
        "dp-epsilon": settings.dp_epsilon,
        "personalize": settings.personal_method,
        "logit-adjustment": used.get("logit-adjustment"),
        "attack": used.get("attack") == "flip-labels",
        "strategy": settings.strategy == "fedlc",
        "dataset": settings.data == "nodes",
    }
    for name in filter(refused.get, refused):
        raise RunError(f"{name}: {used[name]} is not available for multi-label data.")


def check_before_building(settings: Settings, spec: ModelSpec) -> None:
    if settings.attackers > settings.clients and not settings.why_unused("attackers"):
        raise RunError(f"attackers: more than the {settings.clients} clients.")
    if max(settings.attacked_bits, default=0) >= spec.blocks:
        raise RunError(f"attack-bits: the bits are 0 to {spec.blocks - 1}.")
    if settings.model == "kan":
        finest = replace(spec, refinements=len(settings.refinement_rounds))
        inputs = spec.module.stem_width if spec.module else spec.inputs
        with torch.device("meta"):
            _check_size(settings, spec, count_parameters(make_bank(finest, inputs, None)))


def check_model(settings: Settings, model: Model) -> None:
    _check_size(settings, model.spec, count_parameters(model))
    if settings.personal_method in IN_ROUNDS:
        own_tensors(model, settings.personal_method)  # which refuses a model that has none
    if not (settings.closed_form or settings.personal_method == "closed-form"):
        return
    limit, advice = MAX_COLUMNS, "Lower grid, order or feature-count, or use --start random."
    if settings.dp_epsilon and not settings.dp_public:
        limit, advice = MAX_PRIVATE_COLUMNS, "Use fewer features."
    columns = Design(model, smoothest=bool(settings.dp_epsilon)).width
    if columns > limit:
        raise RunError(
            f"The closed form would have {columns:,} unknowns a bit; the limit is {limit:,}. "
            + advice
        )


def _check_size(settings: Settings, spec: ModelSpec, parameters: int) -> None:
    if parameters > MAX_PARAMETERS:
        raise RunError(
            f"The model would have {parameters:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Lower hidden, grid, bits or image-size, or refine less often."
        )
    if not settings.robust or settings.strategy == "oneshot":
        return
    sampled = sample_size(settings.training_clients, settings.participation)
    if parameters * sampled > MAX_HELD:
        raise RunError(
            f"aggregator: it would hold {parameters * sampled:,} numbers a round; the limit is "
            f"{MAX_HELD:,}. Lower participation."
        )
    _, absent = settings.outages(sampled)
    updates = (sampled - absent) * sample_size(spec.blocks, settings.bit_share) // spec.blocks
    if updates < FEWEST_ROBUST_UPDATES:
        raise RunError(
            f"aggregator: {settings.aggregator} needs {FEWEST_ROBUST_UPDATES} updates of each bit "
            f"to leave one out, and a round would bring {updates}. Raise clients, participation "
            "or bit-share."
        )
