import copy
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.baselines.papers_way import make_network, train_epoch
from fedkanecoc.seeds import generator
from fedkanecoc.training.compiled_steps import CompiledStepper
from fedkanecoc.training.groups import GroupTrainer
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.steps import AutogradStepper
from tests.helpers import rng, small_model, small_rows

IMAGES, LABELS = small_rows()
INPUTS = torch.tensor(IMAGES).flatten(1) / 127.5 - 1


def separate_network(model, bit):
    """One bit of the bank, as the paper's way would hold it."""
    spec = model.spec
    network = make_network([48, *spec.hidden, spec.logits // spec.networks], spec.grid, spec.order)
    for plain, layer in zip(network, model.bank.layers, strict=True):
        weight = layer.weight[bit].detach().clone()
        plain.coefficients.data, plain.base.data = weight[..., :-1], weight[..., -1]
        plain.scale.data = (
            layer.scale[bit].detach().clone() if spec.scale else torch.ones_like(plain.base)
        )
        plain.scale.requires_grad_(spec.scale)
    return network


@pytest.mark.parametrize("path", ["adam", "sgd", "autograd adam"])
@pytest.mark.parametrize(
    "spec",
    [
        {"scale": True},
        {"scale": False, "hidden": (4, 3), "grid": 3, "order": 2},
        {"scale": True, "hidden": (), "grid": 10, "order": 1},
        {"scale": True, "bits": 0},
    ],
    ids=str,
)
def test_a_bit_of_the_bank_trains_as_a_separate_network_would(spec, path):
    model = small_model(**spec)
    networks = [separate_network(model, bit) for bit in range(model.spec.blocks)]
    before = model.logits(IMAGES)
    trainer = Trainer(model, IMAGES, LABELS, Recipe(path.split()[-1], 0.01, batch_size=16))
    if path == "autograd adam":  # what a GPU runs
        trainer.stepper = AutogradStepper(model, trainer.terms, "adam")
    for epoch in range(3):
        trainer.epoch(rng(epoch))

    for bit, network in enumerate(networks):
        optimizer = (torch.optim.SGD if path == "sgd" else torch.optim.Adam)(
            network.parameters(), 0.01
        )
        column = torch.tensor(model.spec.codebook)[:, bit] if model.spec.codebook else None
        for epoch in range(3):
            batches = torch.tensor(rng(epoch).permutation(50)).split(16)
            train_epoch(
                network, optimizer, [(INPUTS[b], torch.tensor(LABELS)[b]) for b in batches], column
            )
    expected = torch.cat([network(INPUTS) for network in networks], dim=1).detach().numpy()
    change = np.abs(expected - before).max()
    assert change > 1e-3
    np.testing.assert_allclose(model.logits(IMAGES), expected, atol=change / 1000)


@pytest.mark.parametrize("kan", ["bspline", "fast", "faster"])
def test_centralized_groups_of_bits_train_as_the_whole_bank(kan):
    grouped, whole, recipe = (
        small_model(19, kan=kan),
        small_model(19, kan=kan),
        Recipe("adam", 1e-3, batch_size=16),
    )
    groups = GroupTrainer(grouped, IMAGES, LABELS, recipe, workers=2)
    losses = [groups.epoch(number, 2, seed=5) for number in (1, 2)]
    trainer = Trainer(whole, IMAGES, LABELS, recipe)
    assert losses == pytest.approx([trainer.epoch(generator(5, "batches", e)) for e in (1, 2)])
    np.testing.assert_allclose(grouped.logits(IMAGES), whole.logits(IMAGES), atol=1e-4)


@given(
    st.sampled_from([0, 2, 3, 8, 16]),
    st.sampled_from([(), (5,), (3, 2)]),
    st.integers(1, 12),
    st.integers(1, 3),
    st.fixed_dictionaries(
        {"scale": st.booleans(), "centred": st.booleans(), "refinements": st.integers(0, 1)}
    ),
    st.sampled_from([1, 7, 64]),
)
def test_the_compiled_step_is_autograds(bits, hidden, grid, order, options, batch):
    """Under SGD, which magnifies no rounding, and with hidden values on and off the grid."""
    model = small_model(bits, hidden=hidden, grid=grid, order=order, **options)
    model.bank.layers[0].weight.data *= 5
    recipe = Recipe(
        "sgd", 0.01, batch_size=batch, logit_adjustment=True, class_weights=[1, 2, 3, 0.5]
    )
    images, labels = IMAGES[: 2 * batch] // 2 + 99, LABELS[: 2 * batch]
    compiled, plain = (Trainer(copy.deepcopy(model), images, labels, recipe) for _ in "ab")
    assert isinstance(compiled.stepper, CompiledStepper)
    plain.stepper = AutogradStepper(plain.model, plain.terms, "sgd")
    assert compiled.epoch(rng()) == pytest.approx(plain.epoch(rng()), rel=1e-4)
    for name, start in model.weights().items():
        ours, theirs = (trainer.model.weights()[name] - start for trainer in (compiled, plain))
        torch.testing.assert_close(ours, theirs, rtol=1e-3, atol=1e-6)
    by_torch = plain.model(torch.tensor(IMAGES)).detach()
    np.testing.assert_allclose(plain.model.logits(IMAGES), by_torch, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("optimizer", ["adam", "sgd"])
@pytest.mark.parametrize("kan", ["bspline", "fast", "faster", "linear"])
def test_cuda_agrees_with_the_cpu(kan, optimizer):
    """With a short last batch, and twice, since the second training reuses the first's graphs."""
    recipe = Recipe(optimizer, 1e-3, batch_size=16, augment=True)
    on_cpu = small_model(kan=kan, scale=True)
    on_gpu = copy.deepcopy(on_cpu).cuda()
    for class_weights in ([1, 2, 1, 0.5], [3, 1, 1, 1]):
        before, losses = on_cpu.logits(IMAGES), []
        for model in (on_cpu, on_gpu):
            trainer = Trainer(model, IMAGES, LABELS, replace(recipe, class_weights=class_weights))
            losses.append([trainer.epoch(rng(epoch)) for epoch in range(3)])
        assert losses[1] == pytest.approx(losses[0], rel=1e-4)
        change = np.abs(on_cpu.logits(IMAGES) - before).max()
        np.testing.assert_allclose(on_gpu.logits(IMAGES), on_cpu.logits(IMAGES), atol=change / 50)


def test_augmentation_shows_the_eight_flips_and_turns_and_nothing_else():
    trainer = Trainer(
        small_model(), IMAGES[[0] * 200], LABELS[[0] * 200], Recipe("adam", 1e-3, augment=True)
    )
    seen = {row.numpy().tobytes() for inputs, _ in trainer.shuffled(rng(), 200) for row in inputs}
    assert seen == {
        np.rot90(side, k).tobytes() for side in (IMAGES[0], IMAGES[0, :, ::-1]) for k in range(4)
    }


def test_the_loss_under_class_balance_and_logit_adjustment():
    # With these weights the classes count 7 to 4, and a row 1 on average.
    model, labels = small_model(bits=0), np.repeat([0, 1], [70, 20])
    torch.nn.init.zeros_(model.bank.layers[-1].weight)
    recipe = Recipe(
        "adam", 1e-3, batch_size=90, class_weights=[9 / 11, 18 / 11, 1, 1], logit_adjustment=True
    )
    loss = Trainer(model, IMAGES[[0] * 90], labels, recipe).epoch(rng())
    shares = np.array([7, 4]) / 11
    assert loss == pytest.approx(-shares @ np.log(0.7 * shares + 0.3 / 4))


def test_the_cosine_schedule():
    rates = [Recipe("sgd", 2, schedule="cosine").rate(done) for done in (0, 0.5, 1)]
    assert rates == pytest.approx([2, 1, 0])
