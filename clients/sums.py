"""A client's answer to a question about its rows."""

from math import sqrt

from clients.task import Task
from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.privacy.budget import budget_for, spend
from fedkanecoc.privacy.sums import PRIVATE_QUESTIONS, noisy
from fedkanecoc.questions import QUESTIONS


def exact_sums(task: Task) -> Sums:
    question = QUESTIONS[task.text(keys.QUESTION)]
    return question(task.model(task.spec), task.shard, task.tensors(keys.ARRAYS))


def private_sums(task: Task) -> tuple[Sums, float]:
    """And what the client has spent with them, in all."""
    if not (question := PRIVATE_QUESTIONS.get(task.text(keys.QUESTION))):
        raise RunError(keys.NOT_PRIVATE)
    if not (folder := task.node.folder()):
        raise RunError("it cannot see the run folder, where it must record the privacy it spends")
    given = task.tensors(keys.ARRAYS)
    sums = question.answer(task.model(task.spec), task.shard, given)
    budget = budget_for(task.settings.dp_epsilon, task.settings.dp_delta)
    cost, spent = spend(folder / "privacy.txt", budget, float(task.text(keys.SHARE)))
    return noisy(sums, question.sensitivity(given) / sqrt(cost)), spent
