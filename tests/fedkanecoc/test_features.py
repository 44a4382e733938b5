from functools import partial

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

from fedkanecoc.features.filters import FilterBank, _zones
from fedkanecoc.features.maps import local_maps
from fedkanecoc.federation.shard import Shard
from fedkanecoc.kernels import ahead
from tests.helpers import fitted, inputs_of, rng, small_model, small_rows

IMAGES, LABELS = small_rows(200)


def filtered(**spec):
    return fitted(small_model(feature_count=30, **spec), IMAGES, LABELS, closed_form=False)


def test_the_maps_are_scipys_blurs_and_derivatives():
    image = rng().integers(256, size=(28, 28, 3), dtype=np.uint8)
    shade = image / 255 @ [0.299, 0.587, 0.114]

    def blurred(plane, sigma):  # by the pixels that exist
        ones = np.ones_like(plane)
        top, bottom = (ndimage.gaussian_filter(p, sigma, mode="constant") for p in (plane, ones))
        return top / bottom

    def derivative(plane, axis, taps=(-0.5, 0, 0.5)):
        return ndimage.correlate1d(plane, taps, axis, mode="nearest")

    x, y = derivative(shade, 1), derivative(shade, 0)
    xx, yy, xy = (
        derivative(shade, 1, [1, -2, 1]),
        derivative(shade, 0, [1, -2, 1]),
        derivative(x, 0),
    )
    hessians = np.moveaxis([[xx, xy], [xy, yy]], (0, 1), (2, 3))
    edge = np.stack([-y, x], axis=-1)
    along = np.einsum("...i,...ij,...j", edge, hessians, edge) / (x * x + y * y + 1e-4)
    common = [
        shade,
        blurred(shade, 0.8),
        blurred(shade, 2),
        blurred(image[..., 0] / 255 - shade, 2),
    ]
    for symmetric, shapes in [
        (False, [x, y, xx, yy]),
        (True, [np.hypot(x, y), np.ptp(np.linalg.eigvalsh(hessians), axis=-1), along]),
    ]:
        maps = local_maps(torch.tensor(image[None]), symmetric).view(-1, 28, 28)
        np.testing.assert_allclose(maps[:4], common, atol=2e-4)
        np.testing.assert_allclose(maps[7 : 7 + len(shapes)], shapes, atol=2e-4)


@given(st.integers(0, 3), st.booleans())
def test_only_a_symmetric_bank_ignores_flips_and_turns(turns, flip):
    moved = np.rot90(IMAGES[:, ::-1] if flip else IMAGES, turns, (1, 2)).copy()
    for symmetric in (True, False):
        model = filtered(symmetric=symmetric)
        change = np.abs(inputs_of(model, moved).astype(int) - inputs_of(model, IMAGES)).max()
        assert (change <= 1) == (symmetric or not (turns or flip))


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize(
    "shape", [(28, 28, 3), (1, 1, 1), (5, 9, 1), (7, 6, 2), (40, 33, 4), (6, 5, 7, 1)]
)
def test_the_compiled_bank_is_that_of_the_gpu_path(shape, symmetric):
    images = torch.tensor(rng().integers(256, size=(19, *shape), dtype=np.uint8))
    bank = FilterBank(shape, 50, symmetric, largest_side=30)
    maps = bank.maps(images).transpose(0, 1).flatten(1).double()
    bank.draw(maps.mean(1).numpy(), maps.cov().numpy(), rng())
    zones = _zones(bank.size, symmetric)
    close = partial(torch.testing.assert_close, rtol=1e-4, atol=1e-3)
    close(bank._compiled_responses(images, zones), bank._responses(images, zones))
    with_ones = torch.cat([torch.ones_like(maps[:1]), maps])
    close(bank.map_products(images), with_ones @ with_ones.T)
    assert bank.measure(images[:0]).shape == (0, 50)


def test_the_loops_that_are_compiled_ahead_are_those_that_run():
    ahead.compile_common_loops()
    loops = ahead.multiply, ahead.shape_maps, ahead.add_responses, ahead.transpose
    before = [loop.signatures for loop in loops]
    filtered(symmetric=True).logits(IMAGES)
    assert [loop.signatures for loop in loops] == before


def test_an_images_features_do_not_depend_on_the_others():
    bank, images = filtered().features, torch.tensor(IMAGES)
    assert torch.equal(bank.measure(images[21:22])[0], bank.measure(images)[21])


def test_the_grid_covers_three_and_a_half_deviations_around_the_mean():
    levels = inputs_of(filtered(), IMAGES)
    usual = np.abs(levels - 127.5).max(axis=0) < 127  # nothing cut off at the ends
    live = levels[:, usual & (levels.std(axis=0) > 0)]
    assert live.shape[1] >= 10
    np.testing.assert_allclose(live.mean(axis=0), 127.5, atol=0.5)
    np.testing.assert_allclose(live.std(axis=0), 127.5 / 3.5, atol=0.5)


@pytest.mark.parametrize("shape", [(1, 1, 1), (5, 9, 1), (64, 64, 3)])
def test_any_shape_of_image_gives_finite_features(shape):
    images = rng().integers(256, size=(20, *shape), dtype=np.uint8)
    model = fitted(small_model(shape=shape, feature_count=7), images, LABELS[:20], False)
    assert model.features.measure(torch.tensor(images)).isfinite().all()
    assert inputs_of(model, images).std(axis=0).max() > 10


def test_a_shard_keeps_its_features_only_until_the_filters_change():
    model, shard = filtered(), Shard(IMAGES, LABELS)
    first = shard.inputs(model)
    assert shard.inputs(model) is first
    model.features.centre += 1
    assert np.array_equal(shard.inputs(model), inputs_of(model, IMAGES))
    assert not np.array_equal(shard.inputs(model), first)
