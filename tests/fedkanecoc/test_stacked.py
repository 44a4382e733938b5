"""Clients that train side by side, against one `Trainer` after another."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from fedkanecoc.models.architectures import cnn
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.modules import ModuleModel
from fedkanecoc.models.spec import ModuleSpec
from fedkanecoc.training import stacked
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.passes import steps_of_passes
from fedkanecoc.training.stackable import can_stack
from fedkanecoc.training.stacked import Job, train_stacked
from tests.helpers import rng, small_model, small_module
from tests.networks import Unruly, with_batch_norm

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
ROWS_AND_STEPS = [(1, 1), (40, 3), (3, 2), (17, 5), (16, 1), (9, 2), (50, 2), (7, 1)]
RECIPE = Recipe(
    "sgd", 0.02, "cosine", 16, augment=True, logit_adjustment=True, class_weights=(1, 2, 3, 0.5)
)


def with_stem():
    return ModuleModel(replace(small_model().spec, module=ModuleSpec("own", stem_width=5)), cnn)


def of_findings():
    codebook = tuple(map(tuple, (2 * np.eye(4, dtype=int) - 1).tolist()))
    return Classifier(replace(small_model().spec, codebook=codebook, is_multi_label=True), rng())


MODELS = {
    "kan": lambda: small_model(hidden=()),
    "hidden layers": lambda: small_model(hidden=(3, 2), scale=True),
    "softmax": lambda: small_model(bits=0, kan="linear"),
    "findings": of_findings,
    "cnn": lambda: small_module(cnn),
    "stem": with_stem,
}


def jobs_for(model):
    jobs = []
    for client, (rows, steps) in enumerate(ROWS_AND_STEPS):
        draws = rng(100 + client)
        inputs = torch.tensor(draws.integers(256, size=(rows, 48), dtype=np.uint8))
        is_multi_label = model.spec.is_multi_label
        labels = (
            draws.integers(-1, 2, (rows, 4)) if is_multi_label else draws.integers(4, size=rows)
        )
        jobs.append(Job(inputs.to(model.device), labels, rng(client), steps))
    return jobs


def assert_as_trainer(model, recipe):
    assert can_stack(model)
    jobs, seen = jobs_for(model), []
    for stack in train_stacked(model, recipe, 0.3, jobs_for(model)):
        for row, place in enumerate(stack.jobs):
            inputs, labels, draws, steps = jobs[place]
            trainer = Trainer(model.working_copy(), inputs, labels, recipe, start=model.weights())
            for most in steps_of_passes(len(labels), recipe.batch_size, steps):
                loss = trainer.epoch(draws, 0.3, most_steps=most)
            assert float(stack.local_losses[row]) == pytest.approx(loss, rel=1e-3)
            for name, start in model.weights().items():
                expected = trainer.model.weights()[name]
                error = (stack.weights[name][row] - expected).norm()
                assert error <= 0.01 * (expected - start).norm() + 1e-6, name
        seen += stack.jobs
    assert sorted(seen) == list(range(len(jobs)))


@pytest.fixture(autouse=True)
def _exact_convolutions(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", MODELS)
def test_each_client_takes_the_trainers_steps(name, device):
    assert_as_trainer(MODELS[name]().to(device), RECIPE)


@pytest.mark.parametrize("device", DEVICES)
def test_adam_in_stacks_that_the_memory_cuts_short(device, monkeypatch):
    model = small_module(lambda shape, outputs: Own(outputs)).to(device)
    monkeypatch.setattr(stacked, "_BYTES_PER_STACK", 3 * stacked._bytes_per_client(model, 16))
    assert max(len(stack.jobs) for stack in train_stacked(model, RECIPE, 0, jobs_for(model))) < 5
    assert_as_trainer(model, Recipe("adam", 1e-3, batch_size=16))


@pytest.mark.cuda
@pytest.mark.parametrize("kan", ["fast", "faster"])
def test_radial_layers_stack_on_a_gpu(kan):
    assert_as_trainer(small_model(kan=kan).cuda(), RECIPE)


class Own(nn.Module):
    def __init__(self, outputs, habit=lambda self, x: x):
        super().__init__()
        self.first, self.last, self.habit = nn.Linear(48, 5), nn.Linear(5, outputs), habit
        self.unused, self.frozen = nn.Linear(2, 2), nn.Linear(5, 5).requires_grad_(False)
        self.gain = nn.Parameter(torch.ones(5))
        self.aliases = [self.gain]

    def forward(self, x):
        x = self.frozen(self.first(x.flatten(1)).tanh())
        return self.last(self.habit(self, x) if self.training else x)


HABITS = {
    "dropout": lambda self, x: nn.functional.dropout(x, 0.1),
    "numpy's draws": lambda self, x: x + 1e-9 * np.random.rand(),
    "rows that mix": lambda self, x: x - x.mean(0),
    "the batch's size": lambda self, x: x / len(x),
    "a branch": lambda self, x: x if x.sum() > 0 else -x,
    "a parameter by another name": lambda self, x: x * self.aliases[0],
}


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("habit", HABITS)
def test_a_module_that_would_train_otherwise_is_not_stacked(habit, device):
    assert not can_stack(small_module(lambda _, outputs: Own(outputs, HABITS[habit])).to(device))


@pytest.mark.parametrize("factory", [with_batch_norm, Unruly])
def test_nor_are_these(factory):
    assert not can_stack(small_module(factory))
