"""Modules that a user might bring."""

import random
import time

import numpy as np
import torch
from torch import nn


def with_batch_norm(shape, outputs, *, drop=0.0):
    return nn.Sequential(
        nn.Conv2d(shape[0], 6, 3),
        nn.BatchNorm2d(6),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(drop),
        nn.Linear(6 * (shape[1] - 2) * (shape[2] - 2), 16),
        nn.BatchNorm1d(16),
        nn.Linear(16, outputs),
    )


def tiny(shape, outputs):
    """A stored model was built by this, so it must not change."""
    return nn.Sequential(nn.Linear(shape[0], 3), nn.BatchNorm1d(3), nn.Linear(3, outputs))


class Unruly(nn.Module):
    """Everything that must not break a run, or its repeatability."""

    def __init__(self, shape, outputs):
        super().__init__()
        self.lazy, self.last = nn.LazyLinear(16), nn.Linear(16, outputs)
        self.square = nn.Linear(16, 16)
        self.tied, self.unused = self.square, nn.Linear(3, 3)
        self.frozen = nn.Linear(16, 16).requires_grad_(False)
        self.gain = nn.Parameter(torch.tensor(1.0))
        self.register_buffer("mask", torch.tensor([0, -torch.inf]))
        self.register_buffer("projection", torch.randn(16, 16) / 4, persistent=False)
        self.calls = 0

    def forward(self, x):
        x = self.tied(self.square(self.frozen(self.lazy(x.view(len(x), -1))))) @ self.projection
        self.kept = x
        time.sleep(1e-4)  # for another thread to come between
        x = self.kept
        if self.training:
            self.calls += 1
            x = x * (1 + 0.01 * (self.calls + random.random() + np.random.rand()))
        return self.gain * self.last(nn.functional.dropout(x, 0.1))
