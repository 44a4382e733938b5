"""Resizing as a matrix, so that files, features and exported models all resize alike."""

import numpy as np


def resizing_weights(length: int, new_length: int) -> np.ndarray:
    """New x old pixels along one axis, as Pillow's bilinear filter weighs them: linear
    interpolation that averages where it shrinks."""
    scale = length / new_length
    centres = (np.arange(new_length)[:, None] + 0.5) * scale - 0.5
    weights = (1 - np.abs(np.arange(length) - centres) / max(scale, 1)).clip(0)
    return (weights / weights.sum(axis=1, keepdims=True)).astype(np.float32)
