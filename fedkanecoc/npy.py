"""Tensors as the bytes of `.npy` files, which Flower's arrays hold.

`np.save` and `np.load` copy an array twice each, and work out its header every time.
"""

from collections.abc import Mapping
from functools import lru_cache
from io import BytesIO
from typing import Any

import numpy as np
from numpy.lib import format as npy
from torch import Tensor
from torch.utils.dlpack import from_dlpack

_BEFORE_HEADER = 10  # bytes, of which the last two give the header's length


def encode(tensor: Tensor) -> dict[str, Any]:
    """The fields of a Flower `Array`."""
    array = np.ascontiguousarray(tensor.numpy(force=True))
    data = b"".join([_header(array.dtype.str, array.shape), array.data])
    return {"dtype": array.dtype.name, "shape": array.shape, "stype": "numpy.ndarray", "data": data}


def views(record: Mapping[str, Any]) -> dict[str, Tensor]:
    """Of each array in a Flower `ArrayRecord`."""
    return {name: view(array.data) for name, array in record.items()}


def view(data: bytes) -> Tensor:
    """On the memory of `data`, so never to be changed in place."""
    start = _BEFORE_HEADER + int.from_bytes(data[_BEFORE_HEADER - 2 : _BEFORE_HEADER], "little")
    shape, by_column, dtype = _parse(data[:start])
    numbers = np.frombuffer(data, dtype, offset=start)
    return from_dlpack(numbers.reshape(shape, order="F" if by_column else "C"))


@lru_cache(maxsize=256)
def _header(descr: str, shape: tuple[int, ...]) -> bytes:
    file = BytesIO()
    npy.write_array_header_1_0(file, {"descr": descr, "fortran_order": False, "shape": shape})
    return file.getvalue()


@lru_cache(maxsize=256)
def _parse(header: bytes) -> tuple[tuple[int, ...], bool, np.dtype[Any]]:
    file = BytesIO(header)
    npy.read_magic(file)
    return npy.read_array_header_1_0(file)
