"""Between tensors and Flower's records."""

from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, RecordDict
from torch import Tensor

from fedkanecoc import npy


def to_weights(arrays: ArrayRecord) -> dict[str, Tensor]:
    """Views, not to be changed in place."""
    return {name: npy.view(array.data) for name, array in arrays.items()}


def to_arrays(tensors: Mapping[str, Tensor]) -> ArrayRecord:
    return ArrayRecord({name: Array(**npy.encode(tensor)) for name, tensor in tensors.items()})


def count_bytes(content: RecordDict) -> int:
    """The serialised arrays and all other values, without the transport's own framing."""
    return sum(record.count_bytes() for record in content.values())
