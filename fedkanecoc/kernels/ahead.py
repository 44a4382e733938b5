"""Compiles the loops that are the same for every shape of model, by calling each on no data."""

import numpy as np

from fedkanecoc.kernels.filters import add_responses, multiply, shape_maps
from fedkanecoc.kernels.transposition import transpose


def compile_common_loops() -> None:
    def empty(axes: int, kind: type = np.float32) -> np.ndarray:
        return np.zeros((0,) * axes, kind)

    multiply(empty(2), empty(2, np.uint32), empty(4), empty(1))
    shape_maps(empty(4), True, np.float32(0), empty(5))
    zone, taps = empty(1, np.int64), empty(2, np.int64)
    add_responses(empty(4), zone, taps, empty(2), empty(1), empty(2), empty(3))
    transpose(empty(1), empty(1, np.int64), empty(1), empty(1, np.int64))


if __name__ == "__main__":
    compile_common_loops()
