"""Reading a client's update. Nothing reaches the model without passing through here."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from flwr.app import RecordDict
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights, check_finite
from strategies.records import to_weights

MAX_ROWS = 10_000_000  # that a client may claim


@dataclass(frozen=True)
class Update:
    """Of all bits. One that the client did not train has the server's weights, and counts 0."""

    weights: Weights
    bit_weights: Tensor  # how much this client counts, for each bit
    examples: int
    loss: float
    memory_change: Weights


class Expected(NamedTuple):
    model: Weights
    fingerprint: str
    round: int
    remembers: bool
    most_weight: float


def read_update(reply: RecordDict, bits: Sequence[int], expected: Expected) -> Update:
    """The update to these `bits`, or an error that says why it is refused."""
    model, made_for = expected.model, reply.config_records[keys.CONFIG]
    if made_for[keys.FINGERPRINT] != expected.fingerprint:
        raise RunError("its update was made under another codebook, grid or architecture")
    if made_for[keys.ROUND] != expected.round:
        raise RunError(f"its update is stale, from round {made_for[keys.ROUND]!r}")
    metrics, networks = reply.metric_records[keys.METRICS], len(next(iter(model.values())))
    if not 1 <= (examples := int(str(metrics[keys.EXAMPLES]))) <= MAX_ROWS:
        raise RunError(f"it claims {examples} examples")
    counts, most = np.array(metrics[keys.BIT_WEIGHTS], float), min(examples, expected.most_weight)
    if counts.shape != (len(bits),) or not ((counts >= 0) & (counts <= most)).all():
        raise RunError(f"its bit-weights are not {len(bits)} numbers from 0 to {most}")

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
    if not np.isfinite(loss := float(str(metrics[keys.LOSS]))):
        raise RunError("its loss is not finite (try a lower learning-rate)")
    memory_change = read(keys.MEMORY) if expected.remembers else {}
    return Update(weights, bit_weights, examples, loss, memory_change)
