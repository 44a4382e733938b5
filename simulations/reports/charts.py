"""Lines laid out for the `chart` macro. Matplotlib would add a second to every run."""

from collections.abc import Mapping, Sequence
from math import ceil, floor, log10
from typing import Any

import numpy as np

COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")  # Okabe-Ito

Numbers = Sequence[float] | np.ndarray

_MANY_COLOURS = (*COLOURS, "#999999", "#882255", "#bbcc33")
_MOST_POINTS = 400


def chart(lines: Mapping[str, tuple[Numbers, Numbers]], x_name: str, dots: bool = False) -> Any:
    """Places run from 0 to 1 along each axis."""
    xs, ys = (np.concatenate(axis, dtype=float) for axis in zip(*lines.values(), strict=True))
    across, up = (
        _ticks(xs, whole=(not (xs % 1).any() and xs.max() > 1) or len(xs) == len(lines)),
        _ticks(ys, whole=False),
    )

    def places(values: Numbers, ticks: np.ndarray) -> np.ndarray:
        kept = np.linspace(0, len(values) - 1, min(len(values), _MOST_POINTS)).round().astype(int)
        return (np.array(values)[kept] - ticks[0]) / (ticks[-1] - ticks[0])

    return {
        "x_name": x_name,
        "across": [f"{tick:.6g}" for tick in across],
        "up": [f"{tick:.6g}" for tick in up],
        "dots": dots or len(xs) == len(lines),
        "lines": [
            (
                name,
                _MANY_COLOURS[n % len(_MANY_COLOURS)],
                np.c_[places(x, across), places(y, up)].tolist(),
            )
            for n, (name, (x, y)) in enumerate(lines.items())
        ],
    }


def _ticks(values: np.ndarray, whole: bool) -> np.ndarray:
    """A few round numbers that span the values."""
    low, high = values.min(), values.max()
    least = max((high - low) / 5, whole, abs(high) * 1e-3) or 1
    unit = 10.0 ** floor(log10(least))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= least)
    first, last = floor(round(low / step, 6)), ceil(round(high / step, 6))
    return np.arange(first, max(last, first + 1) + 1) * step
