"""Adapting a model's answers to the images of one new site, without any of its labels.

A new stain or camera pushes all of a site's images towards some class, while the classes still form
clusters. So the model is asked twice: about the images as they are, and about them in the colours
that it knows. Both times the site's mean feature and mean answer are taken away. The clusters then
settle the labels, by linear discriminant analysis on the model's own guesses.

A site that only has more of some classes also has an uneven mean answer. But its images are like
the training rows, and then nothing is changed.
"""

from collections.abc import Collection

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.data.on_disk import Examples, mapped, pieces
from fedkanecoc.errors import RunError
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import Reading

FEWEST_IMAGES = 20
_SHIFTED = 1.3  # times the usual distance from the training rows; label skew gives up to 1.15
_SHRINKAGE, _MOST_PASSES = 0.3, 10
_ROWS_PER_PASS, _COLOUR_SAMPLE = 256, 200


@standard_torch()
def harmonised(model: Model, reading: Reading, inputs: Tensor | None = None) -> Reading:
    """`reading` is of the images of one site. If there is nothing to change, it comes back.
    `inputs` spares preparing them again, if they are at hand."""
    if model.spec.columns or model.spec.is_multi_label or not model.familiarity:
        raise RunError(
            "harmonise: it needs a model of images with one class each, which knows its training "
            "rows."
        )
    if len(reading.logits) < FEWEST_IMAGES:
        return reading
    images = reading.examples
    inputs = _prepared(model, images) if inputs is None else inputs
    if np.median(model.distances(images, inputs)) < _SHIFTED * model.spec.usual_distance:
        return reading

    views = [images, _recoloured(images, model.spec.colours)] if model.spec.colours else [images]
    centred = [_centred(model, view) for view in views]
    scores = np.mean([model.head.class_scores(model.logits_of(x)) for x in centred], axis=0)
    scores -= scores.mean(axis=0)
    settled = _discriminant_scores(_traits(model, centred[0]), scores)
    # The clusters were fitted to these very rows, so the model's own margins set the confidence.
    settled *= np.median(_margins(scores)) / max(np.median(_margins(settled)), 1e-9)
    return reading._replace(logits=model.head.logits_for(settled).astype(np.float32))


def harmonised_by_site(model: Model, reading: Reading, sites: Collection[np.ndarray]) -> Reading:
    """`sites` has the rows of each. Without any, all rows are of one site."""
    logits = reading.logits.copy()
    for rows in sites or [np.arange(len(logits))]:
        logits[rows] = harmonised(model, Reading(*(part[rows] for part in reading))).logits
    return reading._replace(logits=logits)


def colours_of(images: Examples) -> tuple[tuple[float, float], ...]:
    """The mean and the standard deviation of each channel, in some of these images."""
    sample = np.asarray(images[:: len(images) // _COLOUR_SAMPLE + 1])
    channels = np.moveaxis(sample, -1, 0)
    return tuple((float(values.mean()), float(values.std())) for values in channels)


def _recoloured(images: Examples, colours: tuple[tuple[float, float], ...]) -> Examples:
    (means, deviations), (own_means, own) = np.array(colours).T, np.array(colours_of(images)).T

    def recolour(piece: np.ndarray) -> np.ndarray:
        values = (piece - own_means) / own.clip(1) * deviations + means
        return values.round().clip(0, 255).astype(np.uint8)

    return mapped(recolour, images)


def _centred(model: Model, images: Examples) -> Tensor:
    """Features are moved before they are put on the grid, whose ends would cut them off."""
    stage = model.features
    if not stage:
        return _prepared(model, images)
    parts = (torch.tensor(piece, device=model.device) for piece in pieces(images))
    measured = torch.cat([stage.measure(batch) for part in parts for batch in stage.passes(part)])
    return stage.in_eight_bits(measured - measured.mean(0) + stage.centre)


def _prepared(model: Model, images: np.ndarray) -> Tensor:
    return torch.cat([model.prepare(torch.tensor(x, device=model.device)) for x in pieces(images)])


@torch.no_grad()
def _traits(model: Model, inputs: Tensor) -> np.ndarray:
    """The model's features, or else what its last layer reads."""
    if not model.features:
        passes = inputs.split(_ROWS_PER_PASS)
        inputs = torch.cat([model.outputs(part).representation for part in passes])
    values = inputs.double().numpy(force=True)
    values -= values.mean(axis=0)
    return values / (values.std() or 1)


def _discriminant_scores(traits: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Fit Gaussian classes with one covariance to the guesses, guess again, and so on."""
    products, ridge = traits.T @ traits / len(traits), _SHRINKAGE * np.eye(traits.shape[1])
    for _ in range(_MOST_PASSES):
        members = np.eye(scores.shape[1])[scores.argmax(axis=1)]
        counts = members.sum(axis=0)
        shares, means = counts / len(traits), members.T @ traits / counts.clip(1)[:, None]
        directions = np.linalg.solve(products - means.T * shares @ means + ridge, means.T)
        scores = traits @ directions - (means * directions.T).sum(axis=1) / 2
        scores += np.log(shares.clip(1 / len(traits)))
        scores[:, counts == 0] = scores.min(axis=1, keepdims=True) - 1
    return scores


def _margins(scores: np.ndarray) -> np.ndarray:
    return np.diff(np.sort(scores, axis=1)[:, -2:], axis=1)
