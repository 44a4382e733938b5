"""Reading a client's update. Nothing reaches the model without passing through here."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights, check_finite
from strategies.records import to_weights


@dataclass(frozen=True)
class Update:
    """Of all bits. One that the client did not train has the server's weights, and counts 0."""

    weights: Weights
    bit_weights: Tensor  # how much this client counts, for each bit
    examples: int
    loss: float
    memory_change: Weights


def read_update(
    reply: RecordDict, model: Weights, bits: Sequence[int], fingerprint: str, remembers: bool
) -> Update:
    """The update to these `bits` of `model`, or an error that says why it is refused."""
    if reply.config_records[keys.CONFIG][keys.FINGERPRINT] != fingerprint:
        raise RunError("its update was made under another codebook, grid or architecture")
    metrics, networks = reply.metric_records[keys.METRICS], len(next(iter(model.values())))
    counts = np.array(metrics[keys.BIT_WEIGHTS], float)
    if counts.shape != (len(bits),) or not (np.isfinite(counts) & (counts >= 0)).all():
        raise RunError(f"its bit-weights are not {len(bits)} finite numbers of 0 or more")
    if (examples := int(str(metrics[keys.EXAMPLES]))) < 1:
        raise RunError(f"it claims {examples} examples")

    def read(record: str, others: Weights | None = None) -> Weights:
        """The bits that it lacks come from `others`, or are zero."""
        sent = to_weights(reply.array_records[record])
        shapes = {name: (len(bits), *tensor.shape[1:]) for name, tensor in model.items()}
        if {name: t.shape for name, t in sent.items() if t.is_floating_point()} != shapes:
            raise RunError("its update does not have the model's shape")
        whole = {name: sent[name].to(tensor.dtype) for name, tensor in model.items()}
        if len(bits) < networks:
            rest = others or {name: torch.zeros_like(tensor) for name, tensor in model.items()}
            whole = {
                name: rest[name].index_copy(0, torch.tensor(bits), whole[name]) for name in model
            }
        check_finite(whole)
        return whole

    weights = (
        {name: model[name] + change for name, change in read(keys.CHANGE).items()}
        if keys.CHANGE in reply
        else read(keys.ARRAYS, model)
    )
    bit_weights = torch.from_numpy(np.bincount(bits, counts, networks))
    loss = float(str(metrics[keys.LOSS]))
    return Update(weights, bit_weights, examples, loss, read(keys.MEMORY) if remembers else {})
