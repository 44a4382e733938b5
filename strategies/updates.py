"""Reading a client's reply. Nothing reaches the model without passing through here."""

from dataclasses import dataclass

import torch
from flwr.app import ArrayRecord, Message
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights, check_finite
from strategies.exchange import error_text


@dataclass(frozen=True)
class Update:
    weights: Weights
    bit_weights: Tensor  # how much this client counts, for each bit
    examples: int
    loss: float


def to_weights(arrays: ArrayRecord) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.numpy()) for name, array in arrays.items()}


def read_update(reply: Message | None, model: Weights, fingerprint: str) -> Update:
    """The update to `model` in `reply`, or a RunError that says why it is refused."""
    if reply is None:
        raise RunError("no reply")
    if reply.has_error():
        raise RunError(error_text(reply))
    try:
        claimed = reply.content.config_records[keys.CONFIG][keys.FINGERPRINT]
        metrics = reply.content.metric_records[keys.METRICS]
        update = Update(
            to_weights(reply.content.array_records[keys.ARRAYS]),
            torch.tensor(metrics[keys.BIT_WEIGHTS], dtype=torch.float64),
            int(str(metrics[keys.EXAMPLES])),
            float(str(metrics[keys.LOSS])),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise RunError(f"its reply is incomplete or unreadable ({error})") from error
    if claimed != fingerprint:
        raise RunError("its update was made under another codebook, grid or architecture")
    if _layout(update.weights) != _layout(model):
        raise RunError("its update does not have the model's shape")
    counts, bits = update.bit_weights, len(next(iter(model.values())))
    if counts.shape != (bits,) or not (counts.isfinite() & (counts >= 0)).all():
        raise RunError(f"its bit-weights are not {bits} finite numbers of 0 or more")
    if update.examples < 1:
        raise RunError(f"it claims {update.examples} examples")
    check_finite(update.weights)
    return update


def _layout(weights: Weights) -> dict[str, tuple[torch.Size, torch.dtype]]:
    return {name: (tensor.shape, tensor.dtype) for name, tensor in weights.items()}
