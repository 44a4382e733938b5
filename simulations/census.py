"""A deployed run first counts the nodes' rows, and fits itself to their rules on totals."""

import json
from collections.abc import Callable

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_model
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.models.design import count_columns
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.disclosure import Policy, count_outcomes, rare_classes
from fedkanecoc.queries.moments import CountClasses
from fedkanecoc.settings import Settings
from fedkanecoc.shares import sample_size
from fedkanecoc.sizing import unknowns_for
from fedkanecoc.storage import write_whole
from simulations.run_folder import RunFolder


def fit_to_the_nodes_rules(
    model: Model,
    settings: Settings,
    federation: MaskedFederation,
    folder: RunFolder,
    note: Callable[[str], None],
) -> Model:
    """Tell the federation which classes to leave out. Gives the model, or a smaller one."""
    policy, outcomes, rows = _census(model, federation, folder)
    sampled = sample_size(federation.size, settings.without_unused().participation)
    if sampled < policy.min_nodes:
        raise RunError(f"participation: the nodes' min-nodes is {policy.min_nodes}, not {sampled}.")
    rare, counts, spec = rare_classes(outcomes, policy), outcomes[0], model.spec
    if not spec.is_multi_label:
        rows -= int(counts[rare].sum())
        if (counts >= max(policy.min_rows, 1)).sum() < 2:
            raise RunError(f"Fewer than two classes have the nodes' min-rows, {policy.min_rows}.")
    if rare:
        federation.without_classes = tuple(rare)
        note(
            f"Not trained on, since all nodes together have fewer than {policy.min_rows} rows of "
            f"it: {', '.join(spec.class_names[number] for number in rare)}."
        )
    if not policy.rows_per_unknown:
        return model

    federation.most_unknowns = unknowns_for(rows, policy.rows_per_unknown)
    if not settings.convex:
        return model
    sized = make_model(settings, spec.schema, int(federation.most_unknowns), is_masked=True)
    unknowns = count_columns(sized.spec)
    if settings.closed_form and unknowns * policy.rows_per_unknown > rows:
        raise RunError(
            f"The closed form has {unknowns:,} unknowns a bit, whose sums would give the {rows:,} "
            f"training rows away; the nodes' rows-per-unknown is {policy.rows_per_unknown:g}. "
            "Add nodes, ignore some columns, or keep the default grid, features and feature-count."
        )
    if sized.spec != spec:
        edges = "straight" if sized.spec.kan == "linear" else f"on a grid of {sized.spec.grid}"
        note(
            f"So that its sums give none of the {rows:,} training rows away, the model has "
            f"{sized.spec.inputs:,} inputs, with edges that are {edges}."
        )
    federation.most_unknowns = max(federation.most_unknowns, unknowns * settings.closed_form)
    return sized


def _census(
    model: Model, federation: MaskedFederation, folder: RunFolder
) -> tuple[Policy, np.ndarray, int]:
    """The strictest policy, the `count_outcomes`, and the rows. A resumed run keeps the first."""
    path = folder.state / "census.json"
    if not path.exists():
        policy = federation.policy(model)
        if federation.size < policy.min_nodes:
            raise RunError(
                f"A total of {federation.size} nodes would say too much about each, and their "
                f"min-nodes is {policy.min_nodes}. Add nodes, or ask their owners to lower it."
            )
        total = federation.total(CountClasses(with_maps=False), model)
        rows = total.known.max() if model.spec.is_multi_label else total.counts.sum()
        outcomes = count_outcomes(total.counts.numpy(), total.known.numpy())
        write_whole(path, json.dumps([policy, outcomes.tolist(), int(rows)]).encode())
    policy, outcomes, rows = json.loads(path.read_text())
    return Policy(*policy), np.array(outcomes), rows
