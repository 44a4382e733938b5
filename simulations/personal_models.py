"""After a run's last step: each client's own model, its file and its scores."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from fedkanecoc.algorithms.stages import StagesState
from fedkanecoc.factory import make_personal_plan
from fedkanecoc.federation.base import Federation
from fedkanecoc.fitting.personal import build, choose
from fedkanecoc.inspection.site_scores import Scored, score_sums
from fedkanecoc.models.files import model_bytes
from fedkanecoc.settings import Settings
from fedkanecoc.training.personal import with_own
from fedkanecoc.training.personal_closed_form import RIGID
from simulations.evaluators import CentralEvaluator, NodeEvaluator
from simulations.run_folder import RunFolder


@dataclass
class PersonalModels:
    """By site. A deployed node keeps its model, so there is no file of it here."""

    choice: dict[str, float | str | None]
    files: dict[str, str] = field(default_factory=dict)
    by_site: dict[str, Scored] = field(default_factory=dict)
    probabilities: dict[str, np.ndarray] = field(default_factory=dict)  # of its test rows


def make_personal_models(
    settings: Settings,
    state: StagesState,
    federation: Federation,
    evaluator: CentralEvaluator | NodeEvaluator,
    site_names: Sequence[str],
    folder: RunFolder,
) -> PersonalModels:
    shared, remembered = state.model, state.remembered_round
    plan = make_personal_plan(settings, shared, state.start)
    choice = choose(plan, shared, federation, remembered)

    found = PersonalModels({"method": plan.method})
    if plan.method == "closed-form":
        found.choice["strength"] = None if choice.candidate == RIGID else choice.candidate
    elif plan.method == "fine-tune":
        found.choice["epochs"] = int(choice.candidate)

    for client, reply in build(plan, choice, shared, federation, remembered):
        site = site_names[client]
        if reply.tensors:
            model = with_own(shared, reply.tensors)
            model.spec = replace(model.spec, temperature=choice.temperature)
            found.files[site] = f"personal-{client}.safetensors"
            folder.write(found.files[site], model_bytes(model))
            if isinstance(evaluator, CentralEvaluator) and site in evaluator.rows_by_site:
                found.by_site[site], found.probabilities[site] = evaluator.of_own_model(model, site)
        elif reply.test and reply.test["confusion"].any():
            sums = reply.test["confusion"].numpy(), reply.test["tallies"].numpy()
            found.by_site[site] = score_sums(*sums)
    return found
