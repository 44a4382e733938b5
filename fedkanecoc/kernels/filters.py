"""The filters' responses on a CPU, summed as they are made instead of written to memory."""

import numpy as np

from fedkanecoc.kernels.compilation import kernel


@kernel(fastmath={"contract", "reassoc", "nsz", "nnan"})
def mean_responses(
    maps: np.ndarray, taps: np.ndarray, mix: np.ndarray, level: np.ndarray, out: np.ndarray
) -> None:
    """`out[r, f] = mean_p max(0, sum_t mix[f, t] maps[r, taps[f, t], p] - level[f])`."""
    rows, _, pixels = maps.shape
    for r in range(rows):
        for f in range(len(level)):
            a, b = maps[r, taps[f, 0]], maps[r, taps[f, 1]]
            c, d = maps[r, taps[f, 2]], maps[r, taps[f, 3]]
            wa, wb, wc, wd = mix[f, 0], mix[f, 1], mix[f, 2], mix[f, 3]
            cut, total = level[f], np.float32(0)
            for p in range(pixels):
                total += max(wa * a[p] + wb * b[p] + wc * c[p] + wd * d[p] - cut, np.float32(0))
            out[r, f] = total / max(pixels, 1)
