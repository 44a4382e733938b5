"""A client's answer to a question about its rows."""

from math import sqrt

from clients.node import storing
from clients.task import Task
from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.fitting.sums import Sums
from fedkanecoc.privacy.budget import budget_for, spend
from fedkanecoc.privacy.sums import PRIVATE_QUESTIONS, noisy
from fedkanecoc.questions import QUESTIONS
from fedkanecoc.sealed import read_sealed, write_sealed


def exact_sums(task: Task) -> Sums:
    question = QUESTIONS[task.text(keys.QUESTION)]
    return question(task.model(task.spec), task.shard, task.tensors(keys.ARRAYS))


def private_sums(task: Task) -> tuple[Sums, float]:
    """And what the client has spent with them, in all."""
    if not (question := PRIVATE_QUESTIONS.get(task.text(keys.QUESTION))):
        raise RunError(keys.NOT_PRIVATE)
    if not (folder := task.node.folder()):
        raise RunError("it cannot see the run folder, where it must record the privacy it spends")
    budget = budget_for(task.settings.dp_epsilon, task.settings.dp_delta)
    # The last answer leaves nothing to pay for another. If it gets lost, the very same numbers
    # are sent again, which tells nothing new.
    last = folder / f"answer-{task.digest()}"
    if answer := read_sealed(last):
        return answer, budget
    given, shard, share = task.tensors(keys.ARRAYS), task.shard, float(task.text(keys.SHARE))
    try:
        sums = question.answer(task.model(task.spec), shard, given)
    except Exception:  # whose text may hold the number of rows
        raise RunError("it cannot answer that question") from None
    with storing():
        cost, spent = spend(folder / "privacy.txt", budget, share)
        answer = dict(noisy(sums, question.sensitivity(given) / sqrt(cost)))
        if share == 1:
            write_sealed(last, answer)
    return answer, spent
