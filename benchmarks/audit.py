"""`python -m benchmarks.audit`: a lower bound on epsilon, from telling two planted records apart.

Three clients share a noise under masks, and one holds either of two opposite records. The auditor
knows all other rows, and spends the whole budget on the sum that the records move most. Its errors
bound the Gaussian mechanism's mu from below (Nasr et al. 2023).
"""

import tempfile
from pathlib import Path

import numpy as np
import torch
from scipy.stats import binomtest, norm

from fedkanecoc.federation.client import Client
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.federation.shard import Shard
from fedkanecoc.federation.store import Store
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.privacy.accounting import epsilon_of
from fedkanecoc.privacy.budget import Allowance, Budget
from fedkanecoc.privacy.disclosure import Policy
from fedkanecoc.privacy.guard import Guard
from fedkanecoc.queries.private import NoisyClassSums

DELTA, CLIENTS, CONFIDENCE = 1e-5, 3, 0.9999
MODEL = Classifier(ModelSpec((1,), ("a", "b"), None, columns=("x",), hidden=()), None)
QUERY = NoisyClassSums(torch.tensor([[1.0], [0.0]]), sharers=CLIENTS)  # of the slope alone


def guesses_right(planted: float, allowance: Allowance) -> bool:
    values = [[planted], [9.0], [-9.0]]  # the others cancel
    with tempfile.TemporaryDirectory() as folder:
        clients = [
            Client(
                number,
                Shard(np.array([value]), np.zeros(1, np.int64)),
                store=Store(Path(folder, str(number))),
                budget=Budget(allowance),
                guard=Guard(Policy(dp_colluders=0)),
            )
            for number, value in enumerate(values)
        ]
        with InProcessFederation(clients) as federation:
            total = MaskedFederation(federation).total(QUERY, MODEL)
    return bool(total.sums["class_directions"][0, 0] * planted > 0)


def audited_epsilon(epsilon: float, trials: int) -> float:
    allowance = Allowance(epsilon, DELTA)
    right = sum(guesses_right(9.0 * (-1) ** trial, allowance) for trial in range(trials))
    least_right = binomtest(right, trials, alternative="greater").proportion_ci(CONFIDENCE).low
    return epsilon_of(max(2 * norm.ppf(least_right), 0) ** 2, DELTA)


if __name__ == "__main__":
    for claimed in (1, 8):
        print(f"claimed {claimed}, at least {audited_epsilon(claimed, 2000):.2f}", flush=True)
