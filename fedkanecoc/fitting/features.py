"""Fitting a model's frozen features from a few sums."""

import numpy as np
from torch import Tensor

from fedkanecoc.features.columns import Columns
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.quantiles import EXACT, place_knots
from fedkanecoc.models.model import Model
from fedkanecoc.queries.moments import ClassCounts, CountClasses, CountColumnValues, MeasureFeatures


def fit_features(
    model: Model,
    federation: Federation,
    rng: np.random.Generator,
    classes: ClassCounts | None = None,
) -> None:
    """`classes` spares asking again, if it is at hand."""
    if isinstance(model.features, Columns):

        def count(edges: Tensor) -> tuple[Tensor, float]:
            return federation.total(CountColumnValues(edges), model).counts, 0

        place_knots(model.features, count, EXACT)
        return

    if model.filter_bank:
        products = (classes or federation.total(CountClasses(), model)).map_products
        map_moments = (products / products[0, 0]).numpy()
        means = map_moments[0, 1:]
        model.filter_bank.draw(means, map_moments[1:, 1:] - np.outer(means, means), rng)
    if model.features:
        moments = federation.total(MeasureFeatures(), model)
        mean = moments.total / moments.count
        model.features.standardise(mean, moments.squares / moments.count - mean.square())
