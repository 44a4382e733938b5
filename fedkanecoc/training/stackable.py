"""Finding out whether a model's clients can be trained side by side."""

import torch

from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.model import Model
from fedkanecoc.seeds import generator
from fedkanecoc.training.loop import Recipe, Trainer
from fedkanecoc.training.stacked import Job, TrainedStack, train_stacked

# Several steps show what a module carries from one to the next, and short batches the padding.
_RECIPE, _ROWS, _STEPS = Recipe("sgd", 0.01, batch_size=4), (4, 3), 2
_TOLERANCE, _ROUNDING = 0.01, 1e-6  # of a tensor's change, and of the tensor


def can_stack(model: Model) -> bool:
    """Whether `train_stacked` takes the steps that a `Trainer` would. It does not if the network
    keeps statistics, draws random numbers, mixes the rows of a batch, or is beyond `vmap`."""
    if model.statistics():
        return False
    draws = GlobalDraws(generator(0, "trial"), model.device)
    try:
        with draws.seeded():
            _stacked_trial(model)
        if draws.are_used:
            return False
        # On the CPU, since a GPU's convolutions round to 10 bits.
        return not model.is_users_own or _agrees_with_trainer(model.on(torch.device("cpu")))
    except Exception:  # a user's module may fail in any way under `vmap`
        return False


def _agrees_with_trainer(model: Model) -> bool:
    job, stack, alone = _jobs(model)[-1], _stacked_trial(model), model.working_copy()
    trainer = Trainer(alone, job.inputs, job.labels, _RECIPE, start=model.weights())
    for _ in range(_STEPS):
        trainer.epoch(job.rng)
    for name, start in model.weights().items():
        expected, found = alone.weights()[name], stack.weights[name][-1]
        allowed = _TOLERANCE * (expected - start).norm() + _ROUNDING * (1 + start.norm())
        if not (found - expected).norm() <= allowed:
            return False
    return True


def _stacked_trial(model: Model) -> TrainedStack:
    return list(train_stacked(model, _RECIPE, 0, _jobs(model)))[-1]


def _jobs(model: Model) -> list[Job]:
    """Made-up clients of a single batch each."""
    spec, rng, jobs = model.spec, generator(0, "trial"), []
    for client, rows in enumerate(_ROWS):
        inputs = torch.tensor(rng.integers(256, size=(rows, spec.inputs), dtype="uint8"))
        of_a_row = (len(spec.class_names),) if spec.is_multi_label else ()
        labels = rng.integers(2, size=(rows, *of_a_row))
        jobs.append(Job(inputs.to(model.device), labels, generator(0, "trial", 1, client), _STEPS))
    return jobs
