"""Finding out whether images keep their label when they are flipped or turned.

Where they do, features that ignore orientation need far fewer rows. So two small linear models are
fitted, on features of each kind, and the one that makes the labels likelier decides.
"""

from dataclasses import replace
from math import inf

from torch import Tensor

from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.features import fit_features
from fedkanecoc.fitting.ridge import Solver
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.design import Design
from fedkanecoc.models.model import Model, make_features
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries.normal_equations import SumNormalEquations
from fedkanecoc.seeds import generator

_FEATURES, _IMAGE_SIDE, _VOLUME_SIDE = 192, 28, 14
_MARGIN = 0.03  # of the log evidence, per row. A small model flatters the symmetric features


def can_choose_symmetry(spec: ModelSpec) -> bool:
    return bool(spec.feature_count) and not spec.symmetric


def probe_spec(spec: ModelSpec, most_unknowns: float = inf) -> ModelSpec:
    """Of the small model, in the model's own symmetry."""
    return replace(
        spec,
        kan="linear",
        feature_count=int(min(_FEATURES, most_unknowns - 1)),
        filter_side=_VOLUME_SIDE if spec.is_volume else _IMAGE_SIDE,
        backbone=None,
    )


def prefers_symmetry(model: Model, federation: Federation, class_weights: Tensor) -> bool:
    small = probe_spec(model.spec, federation.most_unknowns)
    costs = {}
    for symmetric in (False, True):
        probe = Classifier(replace(small, symmetric=symmetric), None).to(model.device)
        fit_features(probe, federation, generator(0, "symmetry"))
        solver = Solver(
            federation.total(SumNormalEquations(class_weights), probe), Design(probe).is_bend
        )
        costs[symmetric] = solver.best_fit().neg_log_evidence / solver.weight
    return costs[True] < costs[False] - _MARGIN


def make_symmetric(model: Model) -> None:
    """In place, before its features are fitted."""
    model.spec = replace(model.spec, symmetric=True)
    features = make_features(model.spec)
    assert features
    model.features = features.to(model.device)
