"""Building a client's replies."""

from collections.abc import Mapping, Sequence

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MetricRecord, RecordDict
from torch import Tensor

from fedkanecoc import messages as keys
from fedkanecoc import npy
from fedkanecoc.models.spec import ModelSpec


def update_reply(
    message: Message,
    spec: ModelSpec,
    weights: Mapping[str, Tensor],
    examples: int,
    loss: float,
    bit_weights: Sequence[float] = (),
    record_name: str = keys.ARRAYS,
) -> Message:
    """What `PerBitFedAvg` expects back. Without `bit_weights`, each bit counts `examples`."""
    bits = len(next(iter(weights.values())))
    made_for = {
        keys.FINGERPRINT: spec.fingerprint,
        keys.ROUND: message.content.config_records[keys.CONFIG][keys.ROUND],
    }
    facts = MetricRecord({keys.EXAMPLES: examples, keys.LOSS: loss})
    facts[keys.BIT_WEIGHTS] = list(bit_weights) or [float(examples)] * bits
    content = {
        record_name: record(weights),
        keys.CONFIG: ConfigRecord(made_for),
        keys.METRICS: facts,
    }
    return Message(RecordDict(content), reply_to=message)  # type: ignore[arg-type]


def record(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(**npy.encode(tensor)) for name, tensor in tensors.items()})
