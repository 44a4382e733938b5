"""Every random draw comes from here, so no result depends on threads or on call order."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, step: int = 0, client: int = 0) -> np.random.Generator:
    """An independent stream for one purpose, in one round or epoch, on one client."""
    key = (zlib.crc32(purpose.encode()), step, client)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
