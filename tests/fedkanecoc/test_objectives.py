import copy

import pytest
import torch

from fedkanecoc.settings import Settings
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.objectives import Proximal, Scaffold
from tests.helpers import rng, small_model, small_rows

IMAGES, LABELS = small_rows()
SETTINGS = Settings.parse({"proximal-mu": 3})


def noise(model, seed):
    weights = model.weights().items()
    return {name: torch.tensor(rng(seed).normal(0, 0.1, w.shape)).float() for name, w in weights}


@pytest.mark.parametrize("optimizer", ["sgd", "adam"])
@pytest.mark.parametrize("kind", [Proximal, Scaffold])
def test_an_objective_trains_as_autograd_does_on_its_formula(kind, optimizer):
    model = small_model()
    plain, start, own, mean = copy.deepcopy(model), *(noise(model, seed) for seed in range(3))
    objective = kind(SETTINGS, start, own, mean)
    Trainer(model, IMAGES, LABELS, Recipe(optimizer, 0.02, batch_size=10), objective).epoch(rng())

    steps = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}[optimizer](plain.parameters(), 0.02)
    for rows in rng().permutation(50).reshape(5, 10):
        loss = plain.head.losses(plain(torch.tensor(IMAGES[rows])), torch.tensor(LABELS[rows]))
        extra = (
            3 / 2 * (w - start[name]) ** 2 if kind is Proximal else (mean[name] - own[name]) * w
            for name, w in plain.named_parameters()
        )
        (loss.mean() + sum(term.sum() for term in extra)).backward()
        steps.step()
        steps.zero_grad()
    torch.testing.assert_close(model.weights(), plain.weights(), rtol=0, atol=1e-4)


def test_under_sgd_the_control_variate_is_the_papers_second_option():
    model = small_model()
    start, own, mean = copy.deepcopy(model.weights()), noise(model, 1), noise(model, 2)
    scaffold = Scaffold(SETTINGS, start, own, mean)
    Trainer(model, IMAGES, LABELS, Recipe("sgd", 0.02, batch_size=10), scaffold).epoch(rng())
    expected = {
        name: own[name] - mean[name] + (start[name] - end) / (5 * 0.02)
        for name, end in model.weights().items()
    }
    torch.testing.assert_close(scaffold.memory(), expected, rtol=0, atol=1e-4)
