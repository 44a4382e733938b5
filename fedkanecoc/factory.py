"""From settings and data to the model and the recipe. Torch-only modules take it from here."""

from dataclasses import fields, replace

import torch

from fedkanecoc.codes.codebooks import make_codebook
from fedkanecoc.data.datasets import Dataset
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.seeds import generator
from fedkanecoc.settings import Settings
from fedkanecoc.training.loop import Recipe

MAX_PARAMETERS = 250_000_000  # 1 GB a copy; the paper's model on 224 x 224 images has 120 million


def make_spec(settings: Settings, dataset: Dataset) -> ModelSpec:
    codebook = None
    if settings.head == "ecoc":
        rng = generator(settings.seed, "codebook")
        rows = make_codebook(settings.codebook, len(dataset.class_names), settings.bits, rng)
        codebook = tuple(map(tuple, rows.tolist()))
    return ModelSpec(
        image_shape=dataset.train.images.shape[1:],
        class_names=dataset.class_names,
        codebook=codebook,
        value_range=dataset.value_range,
        decoding=settings.decoding,
        kan=settings.kan,
        hidden=settings.hidden_widths,
        grid=settings.grid,
        order=settings.order,
        scale=settings.scale and settings.kan == "bspline",
        centred=settings.centred,
    )


def make_model(settings: Settings, dataset: Dataset) -> Classifier:
    """The model at its starting weights."""
    spec = make_spec(settings, dataset)
    with torch.device("meta"):
        size = count_parameters(Classifier(spec, None))
    if size > MAX_PARAMETERS:
        raise RunError(
            f"The model would have {size:,} parameters; the limit is {MAX_PARAMETERS:,}. "
            "Lower hidden, grid, bits or image-size."
        )
    return Classifier(spec, generator(settings.seed, "weights"))


def make_recipe(settings: Settings, dataset: Dataset) -> Recipe:
    values = {field.name: getattr(settings, field.name) for field in fields(Recipe)}
    return replace(Recipe(**values), augment=settings.augment and dataset.can_turn)


def count_parameters(model: Classifier) -> int:
    return sum(parameter.numel() for parameter in model.parameters())
