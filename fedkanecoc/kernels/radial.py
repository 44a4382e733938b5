"""Numba loops for a radial first layer on a CPU.

Its bumps are networks x rows x centres x inputs, too many for any cache, so they are made a
network at a time, and made again for the gradient. Centres are evenly spaced, so a bump follows
from its neighbour's by multiplication, which spares most exponentials.
"""

from math import factorial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.kernels.compilation import kernel

_compiled = kernel(error_model="numpy", fastmath={"contract"}, forceinline=True)

Float = np.float32
_EXP_SERIES = tuple(Float(1 / factorial(power)) for power in range(6, -1, -1))
_CHAIN = 5  # centres per fresh exponential; a longer chain would start below float32's range
_TINY = Float(1e-15)  # products of smaller bumps would be denormals, which are slow


class SumOfBumps(torch.autograd.Function):
    """`y_nro = sum_ij coefficients_noji bump(gain_ni z_ri + bias_ni - centres_j)`."""

    @staticmethod
    def forward(
        ctx: Any,
        z: Tensor,
        gain: Tensor,
        bias: Tensor,
        coefficients: Tensor,
        centres: np.ndarray,
        gaussian: bool,
    ) -> Tensor:
        ctx.save_for_backward(z, gain, bias, coefficients)
        ctx.centres, ctx.gaussian = centres.astype(Float), gaussian
        bumps = z.new_empty(len(z), *coefficients.shape[2:])
        y = z.new_empty(*coefficients.shape[:2], len(z))
        for network, weights in enumerate(coefficients.flatten(2)):
            _bumps(
                *_arrays(z, gain[network], bias[network], bumps), ctx.centres, ctx.gaussian, None
            )
            torch.mm(weights, bumps.flatten(1).T, out=y[network])
        return y.mT

    @staticmethod
    def backward(ctx: Any, of_y: Tensor) -> tuple[Tensor | None, ...]:
        z, gain, bias, coefficients = ctx.saved_tensors
        bumps = z.new_empty(len(z), *coefficients.shape[2:])
        of_norm, of_coefficients = z.new_zeros(2, *gain.shape), torch.empty_like(coefficients)
        for network, weights in enumerate(coefficients.flatten(2)):
            torch.mm(of_y[network], weights, out=bumps.flatten(1))
            sums = of_norm[0, network].numpy(), of_norm[1, network].numpy()
            _bumps(
                *_arrays(z, gain[network], bias[network], bumps), ctx.centres, ctx.gaussian, sums
            )
            torch.mm(of_y[network].T, bumps.flatten(1), out=of_coefficients[network].flatten(1))
        return None, *of_norm, of_coefficients, None, None


def _arrays(z: Tensor, gain: Tensor, bias: Tensor, bumps: Tensor) -> tuple[Any, Any, Any, Any]:
    return z.numpy(), gain.detach().numpy(), bias.detach().numpy(), bumps.numpy()


@_compiled
def _bumps(
    z: np.ndarray,
    gain: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    centres: np.ndarray,
    gaussian: bool,
    sums: tuple[np.ndarray, np.ndarray] | None,
) -> None:
    """Fill `out` with one network's bumps. With `sums`, `out` first holds their gradients, and
    those of the gain and the bias are added to `sums`."""
    scratch = np.empty((4, len(gain)), Float)
    u, power, ratio, of_u = scratch[0], scratch[1], scratch[2], scratch[3]
    spacing = centres[1] - centres[0]
    bend = Float(np.exp(-2 * spacing**2))
    for row in range(len(z)):
        x = z[row]
        for i in range(len(x)):
            u[i], of_u[i] = gain[i] * x[i] + bias[i], 0
        for j, centre in enumerate(centres):
            # `power` is exp(-d^2) for a Gaussian and exp(-2 d) otherwise, at the distance d.
            bumps = out[row, j]
            if gaussian:
                if j % _CHAIN == 0:
                    for i in range(len(x)):
                        d = _clip(u[i] - centre, Float(-4.5), Float(9))
                        power[i], ratio[i] = _exp(-d * d), _exp(spacing * (d + d - spacing))
                for i in range(len(x)):
                    height = power[i] if power[i] > _TINY else Float(0)
                    if sums is not None:
                        of_u[i] -= bumps[i] * height * (u[i] - centre)
                    bumps[i] = height
                    power[i] *= ratio[i]
                    ratio[i] *= bend
            else:
                if j == 0:
                    for i in range(len(x)):
                        power[i] = _exp(Float(-2) * _clip(u[i] - centre, Float(-15), Float(15)))
                shift = Float(np.exp(2.0 * (centre - centres[0])))
                for i in range(len(x)):
                    tanh = Float(2) / (Float(1) + power[i] * shift) - Float(1)
                    height = Float(1) - tanh * tanh
                    if sums is not None:
                        of_u[i] -= bumps[i] * height * tanh
                    bumps[i] = height
        if sums is not None:
            of_gain, of_bias = sums
            for i in range(len(x)):  # both slopes have a factor of 2, left out above
                of_gain[i] += Float(2) * of_u[i] * x[i]
                of_bias[i] += Float(2) * of_u[i]


@_compiled
def _clip(x: Float, low: Float, high: Float) -> Float:
    return low if x < low else high if x > high else x


@_compiled
def _exp(x: Float) -> Float:
    """For |x| up to 87, in operations that vectorise; a call to `exp` does not."""
    doublings = np.rint(x * Float(1 / np.log(2)))
    rest = x - doublings * Float(np.log(2))
    series = Float(0)
    for coefficient in _EXP_SERIES:
        series = series * rest + coefficient
    return series * np.int32((127 + np.int32(doublings)) << 23).view(np.float32)
