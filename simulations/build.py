"""From the settings to a run's federation and algorithm. The choice of mode is made only here."""

import hashlib
import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clients.simulated import attackers, simulated_clients
from fedkanecoc.algorithms.base import Algorithm
from fedkanecoc.algorithms.fedavg import FedAvg
from fedkanecoc.algorithms.local import Local
from fedkanecoc.algorithms.private import Privacy, PrivateClosedForm, PrivateRounds
from fedkanecoc.data.study import Study
from fedkanecoc.errors import RunError
from fedkanecoc.factory import make_centralized, make_recipe, make_stages
from fedkanecoc.federation import wire
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.cohort_sizes import USUAL, sizes_on_gpus
from fedkanecoc.federation.failures import Failure
from fedkanecoc.federation.fallible import Conditions, FallibleFederation
from fedkanecoc.federation.in_process import InProcessFederation
from fedkanecoc.federation.kept_sums import KeptSums
from fedkanecoc.federation.masked import MaskedFederation
from fedkanecoc.federation.outages import Outages
from fedkanecoc.federation.pooled import PooledRows
from fedkanecoc.federation.quorum import Quorum
from fedkanecoc.federation.store import DeferredStore, Store
from fedkanecoc.fitting.bounded_sums import BoundedSums
from fedkanecoc.fitting.start import Start
from fedkanecoc.models.model import Model
from fedkanecoc.privacy.budget import Allowance
from fedkanecoc.queries.moments import MeasureTraits
from fedkanecoc.queries.normal_equations import SumNormalEquations
from fedkanecoc.queries.training import LocalPlan
from fedkanecoc.settings import Settings
from fedkanecoc.shares import FEWEST_MASKED, count_share, sample_size
from fedkanecoc.tensors import Tensors
from fedkanecoc.training.loop import Recipe
from fedkanecoc.training.personal import IN_ROUNDS
from simulations.resources import usable_cores, uses_gpus
from simulations.run_folder import RunFolder
from strategies.parts import make_parts

if TYPE_CHECKING:
    from strategies.flower.roster import Nodes

_DITTO_STRENGTH = 0.1


@contextmanager
def open_federation(
    settings: Settings,
    folder: RunFolder,
    study: Study | None,
    nodes: "Nodes | None",
    on_failure: Callable[[int, int, Failure], None],
) -> Iterator[Federation]:
    """Through Flower if there are `nodes`, and otherwise in this process."""
    cores = usable_cores(settings)
    if settings.mode != "federated":
        assert study
        yield PooledRows(study.dataset.train.examples, study.dataset.train.labels, cores)
        return
    has_outages = settings.dropout or settings.stragglers
    outages = Outages(settings.dropout, settings.stragglers, settings.seed) if has_outages else None
    sampled = sample_size(settings.training_clients, settings.without_unused().participation)
    cohort_sizes = sizes_on_gpus(sampled) if uses_gpus(settings) else USUAL
    quorum = Quorum(settings.quorum, on_failure)
    conditions = Conditions(cores, settings.timeout, quorum, outages, cohort_sizes)
    if nodes:
        from strategies.flower.federation import FlowerFederation

        if nodes.deployed:
            workers, store = len(nodes.ids), folder.key()
        else:
            workers = settings.workers if settings.ray_address else cores
            store = str(folder.state.absolute())
        config = {wire.SETTINGS: json.dumps(settings.to_dict()), wire.STORE: store}
        rows = [len(site.train) for site in study.clients] if study else []
        conditions = replace(conditions, workers=workers)
        yield FlowerFederation(nodes.grid, nodes.ids, config, conditions, nodes.deployed, rows)
        return
    assert study
    clients = simulated_clients(settings, study, folder.state, DeferredStore)
    with InProcessFederation(clients, conditions) as federation:
        yield federation


def with_protections(
    federation: Federation,
    settings: Settings,
    folder: RunFolder,
    is_deployed: bool,
    on_failure: Callable[[int, int, Failure], None],
) -> Federation:
    """Masks protect the clients from the server, and bounds the model from the clients."""
    if not settings.is_masked(is_deployed):
        is_bounded = settings.robust
        return BoundedSums(federation, settings.bad_share, on_failure) if is_bounded else federation

    sampled = sample_size(federation.size, settings.without_unused().participation)
    if sampled < FEWEST_MASKED and not is_deployed:  # where that is for the nodes to say
        raise RunError(
            f"secure-aggregation: it needs {FEWEST_MASKED} clients in each round, not {sampled}."
        )
    if 2 * settings.without_unused().outages(sampled)[1] >= sampled:
        raise RunError("secure-aggregation: more than half of a round's clients must answer.")
    assert isinstance(federation, FallibleFederation)
    if is_deployed:
        return MaskedFederation(federation, is_sparse=False, store=Store(folder.state))
    return MaskedFederation(federation)


def noise_sharers(settings: Settings, federation: Federation, model: Model) -> int:
    """The fewest clients that a total can have, less those that may collude."""
    if not isinstance(federation, MaskedFederation) or settings.dp_noise == "local":
        return 1
    clients = federation.size
    absent = settings.without_unused().outages(clients)[1] if settings.strategy == "dp-sgd" else 0
    fewest = max(count_share(clients - absent, settings.quorum), clients // 2 + 1)
    colluders = max(settings.dp_colluders, federation.policy(model).dp_colluders)
    return max(1, fewest - count_share(clients, colluders))


def with_kept_sums(
    federation: Federation, settings: Settings, folder: RunFolder, study: Study
) -> Federation:
    """If the run is to keep its sums, or starts from one that has."""
    earlier = Path(settings.start_from) if settings.start_from else None
    has_earlier = earlier and any(earlier.glob("sums-*"))
    takes_sums_as_they_are = not (federation.is_masked or settings.robust)
    is_possible = takes_sums_as_they_are and not settings.why_unused("keep-sums")
    if not (is_possible and (settings.keep_sums or has_earlier)):
        return federation

    train, digests = study.dataset.train, []
    flippers = attackers(settings) if settings.attack == "flip-labels" else ()
    for site in study.clients:
        digest = hashlib.sha256(f"{site.name} {site.number in flippers}".encode(errors="replace"))
        digest.update(train.labels[site.train].tobytes())
        for row in site.train:
            digest.update(train.examples[row].tobytes())
        digests.append(digest.digest())
    kept_in = folder.path if settings.keep_sums else None
    return KeptSums(federation, (SumNormalEquations, MeasureTraits), digests, earlier, kept_in)


def make_algorithm(
    settings: Settings,
    model: Model,
    study: Study | None,
    federation: Federation,
    on_start: Callable[[Model, Start], None],
    save: Callable[[Tensors], None],
) -> Algorithm[Any]:
    """`on_start` sees each model before its first step. `save` takes a checkpoint within a step."""
    spec = model.spec
    if settings.mode == "centralized":
        return make_centralized(settings, spec, workers=usable_cores(settings), on_start=on_start)
    if settings.mode == "local":
        assert study
        train, clients = study.dataset.train, study.clients

        def rows_of(client: int) -> PooledRows:
            rows = train.take(clients[client].train)
            return PooledRows(rows.examples, rows.labels, usable_cores(settings))

        def algorithm_of(client: int) -> Algorithm[Any]:
            return make_centralized(settings, spec, client, on_start=on_start)

        return Local(len(clients), algorithm_of, rows_of)
    if settings.dp_epsilon:
        assert study
        val, cores = study.dataset.val, usable_cores(settings)
        privacy = Privacy(
            Allowance(settings.dp_epsilon, settings.dp_delta),
            noise_sharers(settings, federation, model),
            PooledRows(val.examples, val.labels, cores) if settings.dp_public else None,
            settings.balance_classes,
            settings.seed,
            save,
        )
        if settings.strategy == "oneshot":
            return PrivateClosedForm(privacy)
        recipe = make_recipe(settings, spec)
        return PrivateRounds(privacy, settings.rounds, recipe, settings.evaluate_every)
    return make_stages(
        settings, spec, _federated_averaging, usable_cores(settings), on_start=on_start
    )


def _federated_averaging(settings: Settings, recipe: Recipe) -> FedAvg:
    parts, used = make_parts(settings), settings.without_unused()
    strength = used.personal_strength
    plan = LocalPlan(
        recipe,
        epochs=used.local_epochs,
        steps=used.local_steps,
        weighting=used.weighting,
        half_precision=used.upload == "float16",
        settings=settings if parts.objective else None,
        personal=used.personal_method if used.personal_method in IN_ROUNDS else "",
        personal_strength=_DITTO_STRENGTH if strength == "auto" else strength,
    )
    algorithm = FedAvg(
        used.rounds,
        plan,
        parts,
        participation=used.participation,
        bit_share=used.bit_share,
        refine_after=used.refinement_rounds,
        starts_fitted=used.closed_form or bool(used.start_from),
        evaluate_every=used.evaluate_every,
        seed=used.seed,
    )
    if settings.secure_aggregation == "true" and algorithm.needs_single_updates:
        raise RunError(
            "secure-aggregation: a bit-share below 1, and an aggregator or sampler of your own, "
            "must see single updates."
        )
    return algorithm
