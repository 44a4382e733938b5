"""Personal models that are trained in the rounds, beside the shared one.

    fedper   A client keeps its own last layer (Arivazhagan et al. 2019).
    fedbn    It keeps its own normalisation layers (Li et al. 2021).
    ditto    It trains a second model, pulled towards the shared one (Li, Hu et al. 2021).

Own layers are still sent and averaged, though never taken back. So there is also a whole shared
model, for a site that has none of its own.
"""

from torch import nn
from torch.nn.modules.batchnorm import _NormBase

from fedkanecoc.errors import RunError
from fedkanecoc.models.model import Model
from fedkanecoc.tensors import Tensors, copied

IN_ROUNDS = ("fedper", "fedbn", "ditto")
_NORMALISING = (_NormBase, nn.GroupNorm, nn.LayerNorm, nn.RMSNorm)


def own_tensors(model: Model, method: str) -> Tensors:
    """Those of its weights and statistics that a client keeps for itself."""
    tensors = model.weights() | model.statistics()
    layers = [_layer_of(name) for name in tensors]
    if method == "fedper":
        layers = [_layer_of(list(model.weights())[-1])]
    elif method == "fedbn":
        layers = [name for name in layers if isinstance(model.get_submodule(name), _NORMALISING)]
    if not layers:
        raise RunError("personalize: fedbn needs a model with normalisation layers.")
    return {name: tensor for name, tensor in tensors.items() if _layer_of(name) in layers}


def with_own(model: Model, own: Tensors) -> Model:
    """A model in memory of its own, which has these tensors in place of the shared ones."""
    return model.with_weights(copied({**model.weights(), **model.statistics(), **own}))


def _layer_of(name: str) -> str:
    return name.rpartition(".")[0]
