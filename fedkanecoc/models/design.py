"""A single layer as a linear model: the columns that its coefficients multiply."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from fedkanecoc.features.symmetries import rings
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.edges import EdgeLayer
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec

# All were chosen on validation splits.
_TABLE_STIFFNESS, _FEATURE_STIFFNESS, _BEND = 30, 3, 0.4
_MOST_CURVED, _FEWEST_CURVED = 640, 100  # of an image's features
_STRAIGHT_SCALE, _BACKBONE_SCALE = 1.7, 0.5  # a larger column is penalised less


class Block(NamedTuple):
    """Some inputs, whose edges are fitted in the same directions."""

    inputs: slice
    directions: Tensor  # terms x directions, the straightest first
    table: Tensor  # levels x directions


class Design:
    """A column for each input and each fitted direction of its edge.

    Many features with a slope each are worth more than few with bends, so of an image's features
    only the first have bends. Where an image has no up or left, the pixels of a ring around its
    centre share one edge, and so their columns. That leaves few enough unknowns for a fine grid.

    Straight lines each have a share of the intercept, which is one column, the last.

    `smoothest` keeps only an edge's slope and one bend, since noise grows with every column.
    """

    def __init__(self, model: Model, smoothest: bool = False) -> None:
        assert model.bank
        [layer] = model.bank.layers
        assert isinstance(layer, EdgeLayer)
        spec, device = model.spec, model.device

        directions = layer.fitted_directions()
        if smoothest and spec.kan == "bspline":
            directions = _slope_and_bend(len(directions) - 1)
        elif spec.kan == "bspline":
            directions = _by_smoothness(directions, spec)
        else:
            directions = directions[:, :1]
        terms, directions = (layer.plain_table() - layer.centres()).double(), directions.to(device)
        self.blocks = [
            Block(inputs, own, terms @ own)
            for inputs, own in _directions_by_input(spec, directions, smoothest)
            if inputs.start < inputs.stop
        ]
        self.table = self.blocks[0].table

        self.tied = spec.symmetric and not model.features
        self.groups = rings(spec.shape, device) if self.tied else None
        counts = [block.inputs.stop - block.inputs.start for block in self.blocks]
        if self.groups is not None:
            self.shares = (
                self.groups.bincount().double().rsqrt().unsqueeze(1)
            )  # keeps them orthonormal
            counts = [len(self.shares)]

        slopes = _count_straight(spec)
        masks = [
            np.tile(np.arange(b.table.shape[1]) >= slopes, n)
            for b, n in zip(self.blocks, counts, strict=True)
        ]
        self._widths, self.has_intercept = list(map(len, masks)), spec.kan == "linear"
        self.is_bend = np.concatenate([*masks, np.zeros(int(self.has_intercept), bool)])
        self.width = len(self.is_bend)
        self.most_terms = max(self.width, spec.inputs)  # that `columns` holds for a row

    @property
    def longest_row(self) -> float:
        """No row's columns are longer."""
        squares = (
            block.table.square().sum(1).max() * (block.inputs.stop - block.inputs.start)
            for block in self.blocks
        )
        return (float(sum(squares)) + self.has_intercept) ** 0.5

    def columns(self, inputs: Tensor, dtype: torch.dtype = torch.float64) -> Tensor:
        if self.groups is None:
            parts = [
                functional.embedding(inputs[:, b.inputs].int(), b.table.to(dtype)).flatten(1)
                for b in self.blocks
            ]
        else:
            parts = [self._ring_columns(inputs, self.groups).to(dtype)]
        if self.has_intercept:
            parts.append(parts[0].new_ones(len(inputs), 1))
        return torch.cat(parts, dim=1) if len(parts) > 1 else parts[0]

    def _ring_columns(self, inputs: Tensor, groups: Tensor) -> Tensor:
        """By each ring's histogram, since whole numbers add up alike in any order."""
        counts = self.table.new_zeros(len(inputs), len(self.shares) * len(self.table))
        counts.scatter_add_(1, groups * len(self.table) + inputs, counts.new_ones(inputs.shape))
        return (counts.unflatten(1, (len(self.shares), -1)) @ self.table * self.shares).flatten(1)

    def edge_weights(self, solution: Tensor) -> Tensor:
        """From outputs x columns to outputs x inputs x terms."""
        parts, of_edges = [], solution[:, : sum(self._widths)].split(self._widths, dim=1)
        for block, own in zip(self.blocks, of_edges, strict=True):
            by_input = own.unflatten(1, (-1, block.table.shape[1]))
            if self.groups is not None:
                by_input = (by_input * self.shares)[:, self.groups]
            parts.append(by_input @ block.directions.T)
        weights = torch.cat(parts, dim=1)
        if self.has_intercept:  # whose term is 1 over the root of the number of inputs
            weights[:, :, 1] = solution[:, -1:] * weights.shape[1] ** -0.5
        return weights


def count_columns(spec: ModelSpec) -> int:
    """They are the closed form's unknowns, for each bit."""
    return Design(Classifier(spec, None)).width


def _directions_by_input(
    spec: ModelSpec, directions: Tensor, smoothest: bool
) -> list[tuple[slice, Tensor]]:
    if spec.columns or spec.reads_pixels or smoothest:
        return [(slice(0, spec.inputs), directions)]

    # As many columns as the most curved features would have alone.
    main, terms = spec.feature_count or spec.inputs, directions.shape[1]
    curved = min(main, max(_FEWEST_CURVED, (_MOST_CURVED * terms - main) // max(terms - 1, 1)))
    slope = directions[:, : _count_straight(spec)]
    straight, of_backbone = (
        (_STRAIGHT_SCALE, _BACKBONE_SCALE) if spec.kan == "bspline" else (1, 1 / 3)
    )
    return [
        (slice(0, curved), directions),
        (slice(curved, main), slope * straight),
        (slice(main, spec.inputs), slope * of_backbone),
    ]


def _count_straight(spec: ModelSpec) -> int:
    """Of an edge's directions: its slope, and unless it is centred, its height."""
    return 1 if spec.centred and spec.kan == "bspline" else 2


def _by_smoothness(directions: Tensor, spec: ModelSpec) -> Tensor:
    """Turned so that the straightest come first, and scaled so that the ridge penalty falls harder
    on bends than on slopes, as a P-spline's does."""
    stiffness = _TABLE_STIFFNESS if spec.columns else 0 if spec.reads_pixels else _FEATURE_STIFFNESS
    bends = directions[:-1].diff(2, dim=0)
    costs, axes = torch.linalg.eigh(bends.T @ bends)
    turned = directions @ axes
    signs = (
        torch.linspace(1, 2, len(turned), dtype=turned.dtype) ** 7 @ turned
    ).sign()  # on any machine
    return turned * signs * (1 + costs * stiffness * (spec.grid / 4) ** 4).rsqrt()


def _slope_and_bend(splines: int) -> Tensor:
    x = torch.linspace(-1, 1, splines, dtype=torch.float64)
    return functional.pad(torch.stack([x, _BEND * (1 - x * x)], dim=1), (0, 0, 0, 1))
