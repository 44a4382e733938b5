"""Numba loops for the first layer on a CPU, where passes over memory are what costs time.

Arrays of the product's precision arrive as raw bits: int16 for bfloat16, which Numba does not
know, and int32 for float32. `slots` is a tuple with an entry per term of an edge. Its length is
part of its type, so the loops over terms are unrolled. Unsigned indices spare the check for
negative ones, and the helpers take no arrays; either would keep a loop from being vectorised.
"""

import numpy as np
from numba import njit

_compiled = njit(cache=True, nogil=True, error_model="numpy", fastmath={"contract"})

_ONE = np.float32(1)
_TINY = np.float32(1e-30)  # an idle moment would decay into denormals, which are slow

Float = np.float32
Step = tuple[Float, ...]  # size, beta1, beta2, epsilon


@_compiled
def look_up(table: np.ndarray, pixels: np.ndarray, out: np.ndarray, slots: tuple[int, ...]) -> None:
    """`out[p] = table[pixels[p]]`, with all three flat."""
    terms = len(slots)
    for pixel in range(len(pixels)):
        level = pixels[pixel]
        for term in range(terms):
            out[np.uint64(pixel * terms + term)] = table[np.uint64(level * terms + term)]


@_compiled
def adam(
    moments: np.ndarray, weight: np.ndarray, gradient: np.ndarray, rounded: np.ndarray, step: Step
) -> None:
    """Update `weight` and its two moments, and write its `rounded` copy, in one pass."""
    size = gradient.itemsize
    for row in range(len(weight)):
        w, g, r = weight[row], gradient[row], rounded[row]
        m, v = moments[0, row], moments[1, row]
        for i in range(len(w)):
            w[i], m[i], v[i] = _adam(w[i], m[i], v[i], _widen(g[i], size), step)
            r[i] = _narrow(w[i], size)


@_compiled
def scaled_adam(
    moments: np.ndarray,
    weight: np.ndarray,
    scale_moments: np.ndarray,
    scale: np.ndarray,
    gradient: np.ndarray,
    rounded: np.ndarray,
    step: Step,
    slots: tuple[int, ...],
) -> None:
    """As `adam`, where `gradient` and `rounded` belong to the spline coefficients times `scale`."""
    coefficients, size, inputs = len(slots) - 1, gradient.itemsize, scale.shape[1]
    flat = np.ones((3, weight.shape[1]), Float)
    products, before, after = flat[0], flat[1], flat[2]
    by_edge = flat.reshape(3, inputs, weight.shape[1] // inputs)
    of_scale = np.empty(inputs, Float)
    for row in range(len(weight)):
        w, s, g, r = weight[row], scale[row], gradient[row], rounded[row]
        for i in range(len(w)):
            products[i] = _widen(g[i], size) * w[i]
        for i in range(inputs):
            total, value = Float(0), s[i]
            for term in range(coefficients):
                total += by_edge[0, i, term]
                by_edge[1, i, term] = value
            of_scale[i] = total
        m, v = scale_moments[0, row], scale_moments[1, row]
        for i in range(inputs):
            s[i], m[i], v[i] = _adam(s[i], m[i], v[i], of_scale[i], step)
        for i in range(inputs):
            value = s[i]
            for term in range(coefficients):
                by_edge[2, i, term] = value
        m, v = moments[0, row], moments[1, row]
        for i in range(len(w)):
            w[i], m[i], v[i] = _adam(w[i], m[i], v[i], _widen(g[i], size) * before[i], step)
            r[i] = _narrow(w[i] * after[i], size)


@_compiled
def _adam(weight: Float, mean: Float, square: Float, gradient: Float, step: Step) -> Step:
    size, beta1, beta2, epsilon = step
    mean = beta1 * mean + (_ONE - beta1) * gradient
    square = beta2 * square + (_ONE - beta2) * gradient * gradient
    weight -= size * mean / (np.sqrt(square) + epsilon)
    return weight, mean if abs(mean) > _TINY else Float(0), square


@_compiled
def _widen(bits: int, size: int) -> Float:
    return np.int32(bits << (32 - 8 * size)).view(np.float32)


@_compiled
def _narrow(value: Float, size: int) -> np.int32:
    """The leading `size` bytes, rounded to the nearest."""
    dropped = 32 - 8 * size
    return np.int32(Float(value).view(np.int32) + (1 << dropped >> 1)) >> dropped
