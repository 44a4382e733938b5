"""Federated averaging (McMahan et al. 2017), with separate client weights for every block."""

from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field, replace
from functools import cache
from math import ceil

import torch
from torch import Tensor

from fedkanecoc import plugins
from fedkanecoc.algorithms.aggregation import NormalizedMean, mean_of, padded
from fedkanecoc.algorithms.base import Algorithm, Metrics, State
from fedkanecoc.algorithms.memories import Memories
from fedkanecoc.algorithms.parts import Parts
from fedkanecoc.algorithms.sampling import Candidates, assign_bits, sample, uniform
from fedkanecoc.algorithms.server_step import server_step
from fedkanecoc.errors import RunError
from fedkanecoc.federation.base import Federation
from fedkanecoc.federation.query import Request
from fedkanecoc.models.model import Model, Weights
from fedkanecoc.models.refinement import refine
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.queries.training import LocalPlan, TrainLocally
from fedkanecoc.queries.updates import ClientUpdate, UpdateSums
from fedkanecoc.seeds import generator
from fedkanecoc.shares import sample_size
from fedkanecoc.tensors import Tensors, copied, nest, part

# The shared model's loss is measured on at least so many rows: of each client, or of all together.
_LOSS_ROWS_EACH, _LOSS_ROWS_IN_ALL = 64, 1280


@dataclass(frozen=True, kw_only=True)
class FedAvgState(State):
    optimizer: Tensors  # what the server's rule keeps
    memories: Memories
    is_trained: Tensor  # by block
    examples: Tensor  # by client, as last reported
    losses: Tensor

    def remembered_round(self, client: int) -> int:
        return int(self.memories.accepted[client])


@dataclass(frozen=True)
class FedAvg(Algorithm[FedAvgState]):
    """In each round, sampled clients train the model, and the server combines their updates.

    Attributes:
        rounds: How many there are.
        plan: How clients train.
        parts: The strategy. The default is plain FedAvg.
        participation: The share of the clients that is sampled in a round.
        bit_share: The share of a bit bank's bits that each of them trains.
        refine_after: The rounds after which a bit bank's spline intervals are halved.
        starts_fitted: Whether the first model is already fitted. If not, a bit that no client has
            trained has no vote.
        evaluate_every: Only every so many rounds, and the last, give metrics.
        seed: Fixes the sampling, the batches and dropout.
    """

    rounds: int
    plan: LocalPlan
    parts: Parts = field(default_factory=Parts)
    _: KW_ONLY
    participation: float = 1
    bit_share: float = 1
    refine_after: tuple[int, ...] = ()
    starts_fitted: bool = False
    evaluate_every: int = 1
    seed: int = 0

    @property
    def steps(self) -> int:  # type: ignore[override]
        return self.rounds

    @property
    def needs_single_updates(self) -> bool:
        """With a share of the bits, a bit's total may be a single client's."""
        return self.parts.needs_single_updates or self.bit_share < 1

    def init(self, model: Model, federation: Federation) -> FedAvgState:
        check_averageable(model.spec)
        return FedAvgState(
            model=model,
            optimizer={},
            memories=Memories.none(federation.size),
            is_trained=torch.full((model.spec.blocks,), self.starts_fitted),
            examples=torch.zeros(federation.size, dtype=torch.int64),
            losses=torch.full((federation.size,), torch.nan, dtype=torch.float64),
        )

    def step(self, state: FedAvgState, federation: Federation) -> tuple[FedAvgState, Metrics]:
        requests, server_round = self.requests(state, federation.without_classes), state.done + 1
        if (federation.is_masked or federation.has_cohorts) and not self.needs_single_updates:
            return self._aggregate_total(state, *federation.add_up(requests, server_round))
        return self.aggregate(state, requests, federation.each(requests, server_round))

    def requests(
        self, state: FedAvgState, without_classes: tuple[int, ...] = ()
    ) -> dict[int, Request]:
        """Sample the next round's clients, and say what each is to train."""
        model, server_round, parts = state.model, state.done + 1, self.parts
        blocks, known_examples = model.spec.blocks, state.examples.tolist()
        candidates = Candidates(
            server_round,
            sample_size(len(known_examples), self.participation),
            generator(self.seed, "sampling", server_round),
            state.examples.numpy().copy(),
            state.losses.numpy().copy(),
        )
        clients = sample(parts.sampler, candidates)
        assignment = assign_bits(clients, server_round, blocks, sample_size(blocks, self.bit_share))
        mean_memory = state.memories.mean(_on_cpu(model.weights())) if parts.shares_memory else {}
        reference = plugins.reference_to(parts.objective_class) if parts.objective else ""

        sharers = len(clients) if parts.sampler is uniform else 1  # others may go by single losses

        @cache  # clients with the same bits share one copy
        def of_bits(bits: tuple[int, ...]) -> tuple[Model, Weights]:
            return model.select(bits), {name: t[list(bits)] for name, t in mean_memory.items()}

        @cache  # and most get the very same request
        def request(
            bits: tuple[int, ...], examples: int, accepted: int, *checkpointed: int
        ) -> Request:
            selected, mean = of_bits(bits)
            query = TrainLocally(
                self.plan,
                self.seed,
                server_round,
                progress=state.done / self.rounds,
                bits=bits,
                block_count=blocks,
                measured_rounds=self.evaluate_every if self._is_measured(server_round) else 0,
                fewest_loss_rows=min(_LOSS_ROWS_EACH, ceil(_LOSS_ROWS_IN_ALL / sharers)),
                known_examples=examples,
                objective=reference,
                objective_options=parts.objective_options,
                accepted_round=accepted,
                checkpointed_rounds=checkpointed,
                mean_memory=mean,
                sums_change_per_step=parts.aggregator is NormalizedMean,
                without_classes=without_classes,
            )
            return Request(query, selected)

        rounds = state.memories.rounds().T.tolist()
        return {
            client: request(bits, known_examples[client], *rounds[client])
            for client, bits in assignment.items()
        }

    def aggregate(
        self,
        state: FedAvgState,
        requests: Mapping[int, Request],
        replies: Iterable[tuple[int, ClientUpdate]],
    ) -> tuple[FedAvgState, Metrics]:
        """Combine the replies one at a time, and take the server's step."""
        model, server_round, parts = state.model, state.done + 1, self.parts
        current = _on_cpu(model.weights())
        aggregator = parts.aggregator(current)
        statistics = parts.statistics_aggregator(_on_cpu(model.statistics()))
        memories, is_reached = state.memories.copy(), torch.zeros_like(state.is_trained)
        examples, losses, reports = state.examples.clone(), state.losses.clone(), []
        for client, reply in replies:
            query = requests[client].query
            assert isinstance(query, TrainLocally)
            update = padded(reply, query.bits, current)
            aggregator.add(update)
            if update.statistics:
                statistics.add(update.of_statistics())
            if parts.remembers or self.plan.personal:
                memories.add(client, server_round, update)
            is_reached |= update.bit_weights > 0
            examples[client] = reply.examples
            if query.measured_rounds and reply.shared_loss is not None:
                losses[client] = reply.shared_loss
                reports.append((reply.examples, reply.shared_loss, reply.local_loss))

        state = replace(state, memories=memories, examples=examples, losses=losses)
        state = self._stepped(state, aggregator.result(), statistics.result(), is_reached)
        return state, _metrics(reports) if reports else {}

    def _aggregate_total(
        self, state: FedAvgState, sums: UpdateSums, clients: list[int]
    ) -> tuple[FedAvgState, Metrics]:
        """As `aggregate`, from only the total of these clients' updates."""
        parts, server_round, memories = self.parts, state.done + 1, state.memories.copy()
        if parts.remembers or self.plan.personal:
            memories.add_total(clients, server_round, sums)
        mean = mean_of(sums, _on_cpu(state.model.weights()), parts.aggregator is NormalizedMean)
        statistics = {name: (total / sums.rows).float() for name, total in sums.statistics.items()}
        state = replace(state, memories=memories)
        state = self._stepped(state, mean, statistics, is_reached=sums.bit_weights > 0)
        shared_loss, local_loss = (sums.losses / sums.rows).tolist()
        metrics = {"train_loss": shared_loss, "local_loss": local_loss, "clients": len(clients)}
        return state, metrics if self._is_measured(server_round) else {}

    def _stepped(
        self, state: FedAvgState, aggregate: Weights, statistics: Weights, is_reached: Tensor
    ) -> FedAvgState:
        """After the server's step. `is_reached` marks the blocks that a client gave weight."""
        model, server_round, memories = state.model, state.done + 1, state.memories
        current = _on_cpu(model.weights())
        weights, optimizer = server_step(
            self.parts.rule, current, aggregate, state.optimizer, ~is_reached, server_round
        )
        is_trained = state.is_trained | is_reached
        spec = replace(model.spec, erased=_erased(is_trained))
        if server_round in self.refine_after:
            spec, weights = refine(spec, dict(weights))
            optimizer, memories = {}, memories.forgotten()
        return replace(
            state,
            model=model.with_weights({**weights, **statistics}, spec),
            done=server_round,
            optimizer=optimizer,
            memories=memories,
            is_trained=is_trained,
        )

    def checkpoint(self, state: FedAvgState) -> tuple[FedAvgState, Tensors]:
        state = replace(state, memories=state.memories.checkpointed())
        model = state.model
        strategy = nest(optimizer=state.optimizer, memories=state.memories.to_tensors())
        strategy |= {
            "trained": state.is_trained,
            "examples": state.examples,
            "losses": state.losses,
        }
        tensors = model.weights() | model.statistics() | model.frozen()
        return state, nest(model=tensors, strategy=strategy)

    def restore(
        self, model: Model, federation: Federation, done: int, tensors: Tensors
    ) -> FedAvgState:
        strategy, of_model = part(tensors, "strategy"), part(tensors, "model")
        for name, tensor in model.frozen().items():
            tensor.copy_(of_model.pop(name))
        refinements = model.spec.refinements + sum(number <= done for number in self.refine_after)
        spec = replace(model.spec, refinements=refinements, erased=_erased(strategy["trained"]))
        return FedAvgState(
            model=model.with_weights(copied(of_model), spec),
            done=done,
            optimizer=part(strategy, "optimizer"),
            memories=Memories.from_tensors(part(strategy, "memories")),
            is_trained=strategy["trained"],
            examples=strategy["examples"],
            losses=strategy["losses"],
        )

    def _is_measured(self, server_round: int) -> bool:
        return server_round % self.evaluate_every == 0 or server_round == self.rounds


def check_averageable(spec: ModelSpec) -> None:
    if spec.scale:
        raise RunError("scale: splines with a separate scale cannot be averaged.")


def _metrics(reports: list[tuple[int, float, float]]) -> Metrics:
    """From each client's rows and its two losses."""
    rows, shared_loss, local_loss = torch.tensor(reports, dtype=torch.float64).T
    return {
        "train_loss": float(rows @ shared_loss / rows.sum()),
        "local_loss": float(rows @ local_loss / rows.sum()),
        "clients": len(reports),
    }


def _erased(is_trained: Tensor) -> tuple[int, ...]:
    return tuple((~is_trained).nonzero().flatten().tolist())


def _on_cpu(weights: Weights) -> Weights:
    return {name: tensor.cpu() for name, tensor in weights.items()}
