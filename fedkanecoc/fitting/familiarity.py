"""Teaching a model what its training rows look like, and how far from them is too far."""

from contextlib import suppress
from dataclasses import replace

import numpy as np
import torch

from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.failures import ClientLost
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.shard import Shard
from fedkanecoc.fitting.features import fit_features
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.familiarity import MOST_TRAITS, Familiarity
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries.evaluation import DISTANCES, distance_counts
from fedkanecoc.queries.moments import MeasureTraits
from fedkanecoc.seeds import generator

_FAMILIAR_SHARE = 0.99  # of the held-out rows
_WIDEST = 5  # times the usual distance, so that a wild held-out row cannot excuse all others
_HELD_OUT_EVERY = 4


def learn_familiarity(model: Model, federation: Federation) -> Familiarity:
    """From the mean and covariance of the training rows, or from only their variances where
    the covariance would give rows away."""
    familiarity, measurer = Familiarity(model.spec).to(model.device), model
    if familiarity.filters:  # a query is about a model's own features
        spec = ModelSpec(
            **model.spec.fields(),
            codebook=None,
            kan="linear",
            hidden=(),
            feature_count=MOST_TRAITS,
            filter_side=model.spec.filter_side,
            symmetric=model.spec.symmetric,
        )
        measurer = Classifier(spec, None).to(model.device)
        measurer.features = familiarity.filters
        fit_features(measurer, federation, generator(0, "filters"))
    if MeasureTraits().unknowns(measurer) <= federation.most_unknowns:
        with suppress(ClientLost):
            familiarity.fit(federation.total(MeasureTraits(), measurer).products)
            return familiarity
    moments = federation.total(MeasureTraits(with_pairs=False), measurer)
    familiarity.fit(moments.products, with_pairs=False)
    return familiarity


def give_familiarity(model: Model, familiarity: Familiarity) -> None:
    """`set_limit` must follow."""
    model.spec, model.familiarity = replace(model.spec, has_familiarity=True), familiarity


def set_limit(model: Model, counts: np.ndarray) -> None:
    """Set how far is too far, from the `distance_counts` of held-out rows. The fewer they are, the
    wider the margin."""
    assert model.familiarity
    rows, below = counts.sum(), counts.cumsum()
    usual, far = DISTANCES[1 + below.searchsorted([rows / 2, rows * _FAMILIAR_SHARE])]
    limit = min(far * (1 + 2 / np.sqrt(rows)), _WIDEST * max(usual, 1))
    model.familiarity.limit.copy_(torch.tensor(limit))
    model.spec = replace(model.spec, usual_distance=float(min(usual, limit)))


def fit_familiarity_alone(model: Model, examples: np.ndarray) -> None:
    """Both steps from one set of rows, of which some are held out."""
    labels = np.zeros(len(examples), np.int64)
    held_out = np.arange(len(examples))[::_HELD_OUT_EVERY]
    fitted = (
        examples[np.arange(len(examples)) % _HELD_OUT_EVERY > 0] if len(examples) > 1 else examples
    )
    give_familiarity(model, learn_familiarity(model, PooledRows(fitted, labels[: len(fitted)])))
    set_limit(model, distance_counts(model, Shard(examples, labels, held_out)))
