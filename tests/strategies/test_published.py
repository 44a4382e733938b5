"""Each published objective against its paper's formula, under plain torch."""

import copy

import numpy as np
import pytest
import torch
from torch.nn import functional

from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.objectives import Proximal
from strategies.fedlc import CalibratedLoss
from strategies.moon import ContrastiveLoss
from strategies.scaffold import ControlVariates
from tests.helpers import rng, small_model, small_module, small_rows

IMAGES, LABELS = small_rows()
COUNTS = np.array([16, 81, 1, 0])


def noise(model, seed):
    weights = model.weights().items()
    return {name: torch.tensor(rng(seed).normal(0, 0.1, w.shape)).float() for name, w in weights}


def train(model, kind, optimizer="sgd", **options):
    """An epoch of five steps. The server's weights and the memories are noise."""
    start, own, mean = (noise(model, seed) for seed in range(3))
    shared = {"model": model, "server_model": model.with_weights(start), "class_counts": COUNTS}
    objective = kind(None, start, own, mean, **shared, **options)
    Trainer(model, IMAGES, LABELS, Recipe(optimizer, 0.02, batch_size=10), objective).epoch(rng())
    return objective


def train_plainly(model, loss, optimizer="sgd"):
    steps = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](model.parameters(), 0.02)
    for rows in rng().permutation(50).reshape(5, 10):
        loss(torch.tensor(IMAGES[rows]), torch.tensor(LABELS[rows])).backward()
        steps.step()
        steps.zero_grad()


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("kind", [Proximal, ControlVariates])
@pytest.mark.parametrize("make", [small_model, small_module])
def test_a_gradient_correction_trains_as_autograd_does_on_its_formula(make, kind, optimizer):
    model, plain = make(), make()
    ours = train(model, kind, optimizer, **({"mu": 3} if kind is Proximal else {}))

    def extra(name, w):
        if kind is Proximal:
            return 3 / 2 * (w - ours.start[name]) ** 2
        return (ours.mean[name] - ours.own[name]) * w

    def loss(images, labels):
        terms = (extra(name, w).sum() for name, w in plain.named_parameters())
        return plain.head.losses(plain(images), labels).mean() + sum(terms)

    train_plainly(plain, loss, optimizer)
    torch.testing.assert_close(model.weights(), plain.weights(), rtol=0, atol=1e-4)


def test_under_sgd_the_control_variate_is_the_papers_second_option():
    model = small_model()
    before = copy.deepcopy(model.weights())
    scaffold = train(model, ControlVariates)
    expected = {
        name: scaffold.own[name] - scaffold.mean[name] + (before[name] - end) / (5 * 0.02)
        for name, end in model.weights().items()
    }
    torch.testing.assert_close(scaffold.memory(), expected, rtol=0, atol=1e-4)


def test_fedlc_takes_the_fourth_root_margins_from_the_logits():
    model, plain = small_module(), small_module()
    train(model, CalibratedLoss, tau=3)
    margins = torch.tensor([3 / 2, 3 / 3, 3 / 1, 300])
    train_plainly(plain, lambda x, y: functional.cross_entropy(plain(x) - margins, y))
    torch.testing.assert_close(model.weights(), plain.weights())


def test_fedlc_calibrates_each_bit_as_two_classes():
    model = small_model(codebook=((1, 1), (-1, 1), (1, -1), (-1, -1)))
    expected = [17**-0.25 - 81**-0.25, 97**-0.25 - 1]
    assert train(model, CalibratedLoss, tau=1).margins.tolist() == pytest.approx(expected)


def test_moon_adds_the_cross_entropy_of_the_two_similarities():
    model, plain = small_module(), small_module()
    moon = train(model, ContrastiveLoss, mu=5, temperature=0.5)
    others = [plain.with_weights(weights) for weights in (moon.start, moon.own)]

    def hidden(network, images):
        return network.module[:-1](images.permute(0, 3, 1, 2) / 127.5 - 1)

    def loss(images, labels):
        z = hidden(plain, images)
        pair = [functional.cosine_similarity(z, hidden(other, images).detach()) for other in others]
        contrast = functional.cross_entropy(torch.stack(pair, 1) / 0.5, torch.zeros_like(labels))
        return functional.cross_entropy(plain(images), labels) + 5 * contrast

    train_plainly(plain, loss)
    torch.testing.assert_close(model.weights(), plain.weights())
    torch.testing.assert_close(moon.memory(), plain.weights())
