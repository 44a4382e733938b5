"""The sums over a shard's rows that a fit asks for. Added up, they forget how rows were split."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features.filters import FilterBank
from fedkanecoc.features.maps import local_maps
from fedkanecoc.features.stage import FeatureStage
from fedkanecoc.fitting.design import Design
from fedkanecoc.fitting.shard import Shard
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.familiarity import traits

Sums = Mapping[str, Tensor]
# Takes the name of a question, and gives the total of its answers in float64.
Ask = Callable[[str, Classifier, Sums], Sums]

STRIP = 256  # the Gram matrix is symmetric, so only strips from its diagonal on are summed
_TERMS_PER_PASS = 2**21


def census(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """The rows of each class; under a filter bank, also the moments of the local maps."""
    counts = np.bincount(shard.labels, minlength=len(model.spec.class_names))
    sums = {"classes": torch.tensor(counts, dtype=torch.float64)}
    if isinstance(filters := model.features, FilterBank):
        size = filters.mix.shape[1] + 1
        moments = filters.mix.new_zeros(size, size, dtype=torch.float64)
        for images in passes(filters, shard):
            maps = local_maps(images, filters.symmetric).double()
            maps = functional.pad(maps, (0, 0, 1, 0), value=1)
            moments += (maps @ maps.mT).sum(0)
        sums["maps"] = moments
    return sums


def spread(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """Of each feature, the powers 0, 1 and 2."""
    stage = model.features
    assert stage
    powers = stage.centre.new_zeros(3, stage.count, dtype=torch.float64)
    for examples in passes(stage, shard):
        features = stage.measure(examples).double()
        powers += torch.stack([features.pow(power).sum(0) for power in range(3)])
    return {"powers": powers}


def histogram(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """Of each column of a table, between `given["edges"]` and beyond them."""
    assert model.features
    edges = given["edges"].to(model.device, torch.float64).contiguous()
    columns, bins = len(edges), edges.shape[1] + 1
    offsets = torch.arange(columns, device=model.device).unsqueeze(1) * bins
    counts = edges.new_zeros(columns * bins)
    for rows in passes(model.features, shard):
        places = torch.searchsorted(edges, rows.T.contiguous()) + offsets
        counts += places.flatten().bincount(minlength=len(counts))
    return {"histogram": counts.view(columns, bins).cpu()}


def trait_moments(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """What `Familiarity.fit` takes."""
    batches = shard.inputs(model).split(_TERMS_PER_PASS // model.spec.inputs + 1)
    padded = (functional.pad(traits(model.spec, batch), (1, 0), value=1) for batch in batches)
    return {"traits": torch.as_tensor(sum(rows.T @ rows for rows in padded))}


def products(model: Classifier, shard: Shard, given: Sums) -> Sums:
    """The normal equations of least squares, with rows weighted by `given["class_weights"]`."""
    design, class_weights = Design(model), given["class_weights"].to(model.device)
    width, new = design.width, design.table.new_zeros
    strips = {row: new(min(STRIP, width - row), width - row) for row in range(0, width, STRIP)}
    by_class = new(len(class_weights), width)
    inputs, indicators = shard.inputs(model), torch.eye(len(class_weights)).to(by_class)
    labels = torch.tensor(shard.labels, device=model.device)
    size = _TERMS_PER_PASS // (inputs.shape[1] * design.table.shape[1]) + 1
    for batch, classes in zip(inputs.split(size), labels.split(size), strict=True):
        columns = design.columns(batch)
        weighted = columns * class_weights[classes].unsqueeze(1)
        by_class.addmm_(indicators[classes].T, weighted)  # `index_add_` varies on a GPU
        for row, strip in strips.items():
            strip.addmm_(weighted[:, row : row + STRIP].T, columns[:, row:])
    sums = {"weight": class_weights[labels].sum(0, keepdim=True), "by_class": by_class}
    return sums | {f"gram.{row}": strip.float() for row, strip in strips.items()}


def passes(stage: FeatureStage, shard: Shard) -> Iterator[Tensor]:
    for examples in shard.examples(stage.centre.device):
        yield from stage.passes(examples)
