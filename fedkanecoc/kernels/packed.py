"""A first layer's weights and table, as `first_layer` wants them."""

from collections.abc import Iterator, Sequence
from math import ceil
from typing import Any

import numpy as np

from fedkanecoc.kernels import first_layer
from fedkanecoc.kernels.descent import Step
from fedkanecoc.kernels.lanes import aligned_zeros, lanes_in_registers, padded
from fedkanecoc.kernels.single_layer import sgd_steps
from fedkanecoc.kernels.transposition import transpose

_LANES = (40, 16, 8)  # 40 fills the registers of AVX2; each width is compiled on first use
_CACHED_FLOATS = 6500  # most of the fastest cache

NOT_WANTED = np.zeros((0, 0, 0, 0), np.float32)
NO_CORRECTION: first_layer.Correction = (np.float32(0), NOT_WANTED, NOT_WANTED, NOT_WANTED)


class PackedLayer:
    """A copy of `parameters`: the weight, and perhaps the scale. `table` is levels x terms,
    before `centres` is taken from it."""

    def __init__(
        self,
        parameters: Sequence[np.ndarray],
        table: np.ndarray,
        centres: np.ndarray,
        adam: bool = False,
    ) -> None:
        networks, outputs, inputs, terms = parameters[0].shape
        lanes = min(_LANES, key=lambda lanes: -networks * outputs % lanes)
        tiles, slots = -(-networks * outputs // lanes), terms + len(parameters) - 1
        used = table[:, :-1] != 0
        taps = used.sum(axis=1).max()
        firsts = used.argmax(axis=1).clip(max=terms - 1 - taps)
        passes = ceil(terms / lanes_in_registers(lanes))
        # Numba compiles a loop for each length of tuple, so these three numbers become constants.
        self.width, neighbours, at_once = ((0,) * n for n in (lanes, taps, ceil(terms / passes)))
        self.table = (firsts, np.ascontiguousarray(table), centres, neighbours, at_once)
        self.outputs = outputs  # of a network
        self.weights = aligned_zeros(tiles, inputs, slots, lanes)
        self.moments = aligned_zeros(2 * self.weights.size if adam else 0)
        self.scratch = aligned_zeros(
            max(1, _CACHED_FLOATS // (slots * lanes)), slots, padded(lanes)
        )
        self.y = aligned_zeros(0, tiles * lanes)
        places = np.arange(inputs * slots).reshape(inputs, slots) * lanes
        self.places = [places[:, :terms].flatten(), places[:, terms:].flatten()]
        self.starts = [np.arange(0, p.size, p.size // (networks * outputs)) for p in parameters]
        self.correction = NO_CORRECTION
        self.read(parameters)

    def zeros(self) -> np.ndarray:
        """Laid out like the weights."""
        return aligned_zeros(*self.weights.shape)

    def read(self, parameters: Sequence[np.ndarray], into: np.ndarray | None = None) -> None:
        """Into the weights, or into another array of their layout."""
        for natural, rows, tile, places in self._pieces(parameters, into):
            transpose(natural, rows, tile, places)

    def write(self, parameters: Sequence[np.ndarray], source: np.ndarray | None = None) -> None:
        for natural, rows, tile, places in self._pieces(parameters, source):
            transpose(tile, places, natural, rows)

    def move_change(self, anchor: np.ndarray, factors: np.ndarray, total: np.ndarray) -> None:
        """As in `first_layer`, with a factor for each network."""
        by_lane = np.zeros(self.y.shape[1], np.float32)
        by_lane[: len(factors) * self.outputs] = factors.repeat(self.outputs)
        first_layer.move_change(self.weights, anchor, by_lane, total, self.width)

    def forward(self, x: np.ndarray) -> np.ndarray:
        """Rows x outputs and a few spare zeros, valid until the next call."""
        y = self._outputs(x, len(x))
        first_layer.forward(self.weights, self.table, x, y, self.scratch, self.width)
        return y

    def update(
        self, x: np.ndarray, gradients: np.ndarray, step: Step, fresh: bool, final: bool
    ) -> None:
        first_layer.update(
            self.weights,
            self.moments,
            fresh,
            final,
            self.table,
            x,
            gradients,
            self.scratch,
            step,
            self.correction,
            self.width,
        )

    def sgd_steps(
        self, x: np.ndarray, labels: np.ndarray, size: int, loss: tuple[Any, ...], step: Step
    ) -> float:
        """For a layer that is the whole bank."""
        y = self._outputs(x, min(size, len(x)))
        return sgd_steps(
            self.weights,
            self.table,
            self.scratch,
            self.width,
            x,
            labels,
            y,
            loss,
            step,
            self.correction,
        )

    def _outputs(self, x: np.ndarray, rows: int) -> np.ndarray:
        if x.shape[1:] != self.weights.shape[1:2]:  # the loops check no bounds
            raise ValueError(f"The layer takes {self.weights.shape[1]} inputs, not {x.shape[1:]}.")
        if rows > len(self.y):
            self.y = aligned_zeros(rows, self.y.shape[1])
        return self.y[:rows]

    def _pieces(
        self, parameters: Sequence[np.ndarray], packed: np.ndarray | None
    ) -> Iterator[tuple[np.ndarray, ...]]:
        """For each tile of each parameter: where its outputs begin, and its places in the tile."""
        lanes = len(self.width)
        for parameter, rows, places in zip(parameters, self.starts, self.places, strict=False):
            for number, tile in enumerate(self.weights if packed is None else packed):
                yield (
                    parameter.reshape(-1),
                    rows[number * lanes :][:lanes],
                    tile.reshape(-1),
                    places,
                )
