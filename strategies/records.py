"""Between tensors and Flower's records."""

from collections.abc import Mapping

import torch
from flwr.app import ArrayRecord, RecordDict
from torch import Tensor


def to_weights(arrays: ArrayRecord) -> dict[str, Tensor]:
    return {name: torch.from_numpy(array.numpy()) for name, array in arrays.items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord(torch_state_dict=dict(tensors))


def count_bytes(content: RecordDict) -> int:
    """The serialised arrays and all other values, without the transport's own framing."""
    return sum(record.count_bytes() for record in content.values())
