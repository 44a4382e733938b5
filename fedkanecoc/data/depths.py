"""From pixels of any depth to 256 levels."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from fedkanecoc.errors import RunError

EIGHT_BITS = (0, 255)

_SATURATED, _PADDING = (2**16 - 1, 2**15 - 1), -(2**15)  # the ends of 16 bits
_STRAY_SHARE, _MOST_SATURATED = 0.001, 0.5  # of an image's pixels


class Extent(NamedTuple):
    """The values that some images use."""

    low: float
    high: float
    whole: bool

    def value_range(self) -> tuple[float, float]:
        """What to spread over the levels. Whole numbers get the bits that they use, since 16-bit
        files often hold 12. Others get the range in use."""
        if (self.low >= 0 and self.whole) or self.low == self.high:
            return 0, 2 ** max(8, int(self.high).bit_length()) - 1
        return self.low, self.high

    def check(self, value_range: tuple[float, float]) -> None:
        """Values in other units would come out all black or all white."""
        span, own = value_range[1] - value_range[0], self.value_range()
        if self.high - self.low > 3 * span or own[1] - own[0] < span / 10:
            raise RunError(
                f"its pixels run from {self.low:g} to {self.high:g}, and should run from "
                f"{value_range[0]:g} to {value_range[1]:g}"
            )


def extent_of(images: Iterable[np.ndarray]) -> Extent | None:
    """Of images of height x width x channels, without any stray pixels far beyond the rest."""
    if isinstance(images, np.ndarray) and images.dtype == np.uint8 and images.size:
        return Extent(float(images.min()), float(images.max()), whole=True)
    if not (facts := [_extremes(image) for image in images]):
        return None
    lows, usual_lows, usual_highs, highs, whole = zip(*facts, strict=True)
    if 0 < max(usual_highs) - min(usual_lows) < (max(highs) - min(lows)) / 3:
        lows, highs = usual_lows, usual_highs
    return Extent(min(lows), max(highs), all(whole))


def to_levels(pixels: np.ndarray, value_range: tuple[float, float]) -> np.ndarray:
    low, high = value_range
    if pixels.dtype == np.uint8 and value_range == EIGHT_BITS:
        return pixels
    levels = (pixels.astype(np.float32) - low) * (255 / (high - low))
    return levels.round().clip(0, 255).astype(np.uint8)


def _extremes(image: np.ndarray) -> tuple[float, float, float, float, bool]:
    """The least value, the least and the greatest usual one, the greatest, and if all are whole."""
    values = image.ravel()
    stray = image.shape[-1] * max(1, int(_STRAY_SHARE * values.size / image.shape[-1]))
    below, above = (
        stray + (count if count < _MOST_SATURATED * values.size else 0)
        for count in (np.count_nonzero(np.isin(values, ends)) for ends in (_PADDING, _SATURATED))
    )
    places = np.clip([0, below, values.size - 1 - above, values.size - 1], 0, values.size - 1)
    low, usual_low, usual_high, high = map(float, np.partition(values, places)[places])
    return low, usual_low, usual_high, high, values.dtype.kind != "f" or not (values % 1).any()
