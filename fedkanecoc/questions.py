"""Every question that a client answers with sums, by name."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from fedkanecoc.fitting.shard import Shard
from fedkanecoc.fitting.sums import Sums, census, histogram, products, spread, trait_moments
from fedkanecoc.fitting.tally import tally
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.privacy.sums import PRIVATE_QUESTIONS, VARIANCE

QUESTIONS: dict[str, Callable[[Classifier, Shard, Sums], Sums]] = {
    question.__name__: question
    for question in (census, spread, histogram, products, trait_moments, tally)
}


def zero_sums(question: str, model: Classifier, given: Sums) -> dict[str, Tensor]:
    """The answer of no rows, in float64, to add others to."""
    kind = np.float64 if model.spec.columns else np.uint8
    nobody = Shard(np.zeros((0, *model.spec.shape), kind), np.zeros(0, np.int64))
    if question in PRIVATE_QUESTIONS:
        sums = {
            **PRIVATE_QUESTIONS[question].answer(model, nobody, given),
            VARIANCE: torch.zeros(1),
        }
    else:
        sums = {**QUESTIONS[question](model, nobody, given)}
    return {name: tensor.to("cpu", torch.float64) for name, tensor in sums.items()}
