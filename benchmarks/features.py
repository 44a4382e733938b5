"""From images to features. Every row is in seconds for 1,000 images."""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

import numpy as np
import torch
from joblib import cpu_count
from PIL import Image

from benchmarks.measure import Side, alternate, show_medians
from benchmarks.releases import first_release
from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.images import conform
from fedkanecoc.factory import make_spec
from fedkanecoc.features.backbone import Backbone, describe_backbone
from fedkanecoc.features.cache import LIMIT_VARIABLE
from fedkanecoc.hardware import standard_torch, threads
from fedkanecoc.schema import Schema
from simulations.configuration import resolve
from simulations.process import reuse_freed_memory

BACKBONES = ("vit_small_patch14_dinov2.lvd142m", "resnet18.a1_in1k")
_BATCH = 32
_FEATURES_OF_FIRST_RELEASE = 640
_PHOTOGRAPH = 360  # pixels a side, as BloodMNIST's sources have
# As the command of each release does for itself.
_KEEP_FREED_MEMORY = {"MALLOC_TOP_PAD_": str(2**26), "MALLOC_MMAP_THRESHOLD_": str(2**25)}


def filter_bank() -> None:
    """Each release's default bank, on one core."""
    here = Path(__file__).parent

    def timing(release: Path, *arguments: object) -> float:
        command = [sys.executable, here / "baselines/filter_bank.py", *map(str, arguments)]
        environment = os.environ | _KEEP_FREED_MEMORY | {"PYTHONPATH": str(release)}
        return float(subprocess.check_output(command, env=environment))

    for side, count in ((28, 4096), (224, 64)):
        spec = make_spec(resolve({}), Schema((side, side, 3), ("a", "b")))
        counts = _FEATURES_OF_FIRST_RELEASE, spec.feature_count
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "images.npy")
            np.save(path, _cells(count, side))
            _compare(
                "filter bank, {} pixels, {} and {} features".format(side, *counts),
                partial(timing, first_release(), path, counts[0]),
                partial(timing, here.parent, path, counts[1], spec.filter_side),
            )


def backbone() -> None:
    """Against timm's network in float32, a batch at a time. Both use all cores."""
    reuse_freed_memory()
    images = _cells(_BATCH, 224)
    with patch.dict(os.environ, {LIMIT_VARIABLE: "0"}):  # no cache
        for name in BACKBONES:
            plain, ours = _plain_network(name), _our_network(name)
            _compare(name, _timing(plain, images), _timing(ours, images))


def decoding() -> None:
    """Against a plain loop with Pillow."""
    with tempfile.TemporaryDirectory() as folder:
        files = np.array([f"{folder}/{number}.jpg" for number in range(1000)], object)
        for file, image in zip(files, _cells(len(files), _PHOTOGRAPH), strict=True):
            Image.fromarray(image).save(file, quality=90)
        for side in (28, 224):
            plain = partial(_plainly_decoded, side=side)
            ours = partial(conform, schema=Schema((side, side, 3), ()))
            _compare(f"JPEG files to {side} pixels", _timing(plain, files), _timing(ours, files))


def _plain_network(name: str) -> Callable[[np.ndarray], object]:
    import timm

    size = {"img_size": 224} if name.startswith("vit") else {}
    network = timm.create_model(name, pretrained=True, num_classes=0, **size).eval()  # type: ignore[arg-type]

    @torch.inference_mode()
    def run(images: np.ndarray) -> object:
        return network(torch.tensor(images).permute(0, 3, 1, 2).contiguous() / 255)

    return run


def _our_network(name: str) -> Callable[[np.ndarray], object]:
    stage = Backbone(describe_backbone(name), None)

    @standard_torch()
    def run(images: np.ndarray) -> object:
        with threads(cpu_count()) as pool:
            return list(pool.map(stage.of_network, np.array_split(images, cpu_count())))

    return run


def _plainly_decoded(files: np.ndarray, side: int) -> np.ndarray:
    pictures = (Image.open(file).convert("RGB") for file in files)
    return np.stack([each.resize((side, side), Image.Resampling.BILINEAR) for each in pictures])


def _cells(count: int, side: int) -> np.ndarray:
    """BloodMNIST's, enlarged."""
    small = load_dataset(resolve({})).train.examples[:count]
    return np.asarray(conform(small, Schema((side, side, 3), ())))


def _timing(work: Callable[[np.ndarray], object], images: np.ndarray) -> Side:
    work(images[:2])

    def timing() -> float:
        started = time.perf_counter()
        work(images)
        return (time.perf_counter() - started) / len(images)

    return timing


def _compare(work: str, baseline: Side, ours: Side) -> None:
    times = alternate(baseline, ours)
    show_medians(work, *([1000 * seconds for seconds in side] for side in times))
