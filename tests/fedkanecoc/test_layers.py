import copy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.interpolate import BSpline
from scipy.stats import truncnorm

from benchmarks.baselines.papers_way import SplineLayer
from fedkanecoc.models.bank import BitBank
from fedkanecoc.models.bspline import BSplineLayer, on_grid
from fedkanecoc.models.radial import FasterLayer, FastLayer
from fedkanecoc.models.splines import bspline_bases
from tests.helpers import rng


def close(actual, expected, tolerance=1e-4):
    np.testing.assert_allclose(actual.detach(), expected, rtol=tolerance, atol=tolerance)


def reference_group(real_file, group):
    with np.load(real_file("reference-layers.npz")) as file:
        arrays = {k.removeprefix(f"{group}/"): file[k] for k in file if k.startswith(f"{group}/")}
        return {name: torch.tensor(array) for name, array in (arrays | {"x": file["x"]}).items()}


@given(st.integers(1, 20), st.integers(1, 7))
def test_bases_and_their_slopes_are_scipys(grid, order):
    knots = np.arange(-order, grid + order + 1) * 2 / grid - 1
    between = rng().uniform(knots[0] - 1, knots[-1] + 1, 60)
    x = torch.tensor(np.concatenate([between, knots, [-50, 50]]), requires_grad=True)
    bases = bspline_bases(x, grid, order)
    assert bases.shape == (len(x), grid + order)
    for index, basis in enumerate(bases.T):
        expected = BSpline.basis_element(knots[index : index + order + 2], extrapolate=False)
        close(basis, np.nan_to_num(expected(x.detach())), 1e-9)
        [slope] = torch.autograd.grad(basis.sum(), x, retain_graph=True)
        close(slope[:60], np.nan_to_num(expected(between, nu=1)), 1e-8)


@pytest.mark.parametrize("order", [1, 2, 3])
@pytest.mark.parametrize("grid", [3, 5, 10])
def test_layer_matches_the_papers_code(real_file, grid, order):
    given = reference_group(real_file, f"bspline-g{grid}-o{order}")

    def stacked(prefix):
        return torch.cat([given[f"{prefix}coefficients"], given[f"{prefix}base"][..., None]], -1)[
            None
        ]

    layer = BSplineLayer(1, 6, 4, grid=grid, order=order, scale=True)
    layer.load_state_dict({"weight": stacked(""), "scale": given["scale"][None]})
    x = given["x"].float().requires_grad_()
    y = layer(x)[0]
    y.square().sum().backward()
    close(y, given["y"])
    close(layer.weight.grad, stacked("grad_"))
    close(layer.scale.grad[0], given["grad_scale"])
    # A linear spline has no slope at a knot, so either side's is right.
    position = (given["x"] + 1) * grid / 2
    smooth = ((position - position.round()).abs() > 1e-4) | (order > 1)
    close(x.grad[smooth], given["grad_x"][smooth])


def test_the_oracle_matches_the_papers_code(real_file):
    given, oracle = reference_group(real_file, "bspline-g5-o3"), SplineLayer(6, 4, 5, 3)
    oracle.load_state_dict(
        {name: given[name] for name, _ in oracle.named_parameters()}, strict=False
    )
    close(oracle(given["x"].float()), given["y"])


def test_starting_weights_are_spread_as_the_papers():
    torch.manual_seed(0)
    oracle, layer = SplineLayer(400, 50, 5, 3), BitBank(1, [400, 50], rng(), scale=True).layers[0]
    expected = torch.cat([oracle.coefficients, oracle.base[..., None]], -1).std((0, 1)).detach()
    np.testing.assert_allclose(layer.weight.detach().std((0, 1, 2)), expected, rtol=0.03)
    assert layer.scale.std().item() == pytest.approx(oracle.scale.std().item(), rel=0.03)


@pytest.mark.parametrize("centred", [False, True])
def test_the_pixel_table_is_exact(centred):
    bank = BitBank(3, [256, 4, 1], rng(), centred=centred)
    pixels = torch.tensor(rng().permuted(np.tile(np.arange(256, dtype=np.uint8), (5, 1)), axis=1))
    close(bank(pixels), bank(on_grid(pixels)).detach(), 1e-5)


def test_inputs_off_the_grid_stay_finite_and_nan_stays_nan():
    bank = BitBank(2, [2, 3, 1], rng())
    outputs = bank(torch.tensor([[1, -1], [2.2, -2.2], [50, -50], [255, 1e30], [torch.nan, 0]]))
    assert outputs[:4].isfinite().all()
    assert outputs[4].isnan().all()


@pytest.mark.parametrize("kernel", [False, True], ids=["torch", "kernel"])
@pytest.mark.parametrize("grid", [3, 5, 10])
@pytest.mark.parametrize(("kan", "kind"), [("fast", FastLayer), ("faster", FasterLayer)])
def test_radial_layer_matches_the_papers_code(real_file, kan, kind, grid, kernel):
    given, layer = reference_group(real_file, f"{kan}-g{grid}"), kind(1, 6, 4, grid=grid)

    def ours(key, parameter):
        return (given[key].mT if given[key].ndim == 3 else given[key]).reshape(parameter.shape)

    layer.load_state_dict({name: ours(name, p) for name, p in layer.named_parameters()})
    x = given["x"].float().requires_grad_(not kernel)
    y = layer(x)[0]
    close(y, given["y"])
    if kan == "fast":  # the authors' FasterKAN does not compute the true gradient
        y.square().sum().backward()
        for name, parameter in layer.named_parameters():
            close(parameter.grad, ours(f"grad_{name}", parameter), 1e-3)
        if not kernel:
            close(x.grad, given["grad_x"], 1e-3)


@pytest.mark.parametrize("kind", [FastLayer, FasterLayer])
@given(st.integers(2, 40), st.integers(2, 70), st.integers(1, 9), st.sampled_from([0.3, 3]))
def test_radial_kernels_agree_with_autograd_in_float64(kind, grid, inputs, rows, spread):
    fast = kind(2, inputs, 3, grid=grid)
    start = {k: torch.tensor(rng().normal(0, spread, p.shape)) for k, p in fast.named_parameters()}
    fast.load_state_dict(start)
    exact, x = copy.deepcopy(fast).double(), torch.tensor(rng(1).uniform(-1, 1, (rows, inputs)))
    results = []
    for layer, y in [(fast, fast(x.float())), (exact, exact(x))]:
        y.backward(torch.tensor(rng(2).normal(size=y.shape)).to(y.dtype))
        results.append([y.detach(), *(parameter.grad for parameter in layer.parameters())])
    for actual, expected in zip(*results, strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-4 * (1 + expected.abs().max().item()))


def test_radial_starting_weights_are_spread_as_the_papers():
    fast, faster = (BitBank(2, [400, 50], rng(), kan).layers[0] for kan in ("fast", "faster"))
    assert fast.coefficients.abs().max() <= 2
    assert fast.coefficients.std().item() == pytest.approx(truncnorm(-2, 2).std(), rel=0.01)
    xavier = torch.nn.init.xavier_uniform_(torch.empty(50, 400 * 5))
    assert faster.coefficients.std().item() == pytest.approx(xavier.std().item(), rel=0.02)
