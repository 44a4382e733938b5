"""Prints the seconds per image of the filter bank of whichever release is on the path.

python filter_bank.py IMAGES.npy FEATURES [LARGEST_SIDE]
"""

import sys
import time

import numpy as np
import torch

from fedkanecoc.features.filters import FilterBank


def main(path: str, count: str, *largest_side: str) -> None:
    torch.set_num_threads(1)
    images = torch.from_numpy(np.load(path))
    bank = FilterBank(tuple(images.shape[1:]), int(count), True, *map(int, largest_side))
    maps = bank.mix.shape[1]
    bank.draw(np.zeros(maps), np.eye(maps), np.random.default_rng(0))
    bank(images[:1])  # which loads the compiled loops

    started = time.perf_counter()
    bank(images)
    print((time.perf_counter() - started) / len(images))


if __name__ == "__main__":
    main(*sys.argv[1:])
