"""From a spec to the kind of model that it describes."""

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.models.architectures import ARCHITECTURES, Factory
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.model import Model
from fedkanecoc.models.modules import ModuleModel
from fedkanecoc.models.spec import ModelSpec


def build_model(
    spec: ModelSpec, rng: np.random.Generator | None = None, factory: Factory | None = None
) -> Model:
    """A user's module needs its `factory`. The name in the spec is never loaded, because a spec
    may come from a stranger's file."""
    if not spec.module:
        return Classifier(spec, rng)
    factory = ARCHITECTURES.get(spec.module.name, factory)
    if not factory:
        raise RunError(
            f"This model was built by {spec.module.name}, and a model file never runs code by "
            "itself. Name that function with --model FILE.py:FUNCTION, or as factory in Python."
        )
    return ModuleModel(spec, factory)
