"""Training across clients: by rounds, from sums alone, or from noisy sums."""

from collections.abc import Callable
from dataclasses import replace
from itertools import count

import numpy as np
import torch

from fedkanecoc import messages as keys
from fedkanecoc.fitting.start import Start, fit_start
from fedkanecoc.fitting.step_sizes import with_step_sizes
from fedkanecoc.fitting.sums import Ask, Sums
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.privacy.budget import budget_for
from fedkanecoc.privacy.fit import fit_privately
from fedkanecoc.seeds import generator
from fedkanecoc.state import State, nest, part
from simulations.modes import OnStart, Progress
from simulations.outages import round_quorum
from simulations.server import Server
from strategies.fedavg import PerBitFedAvg
from strategies.parts import make_parts
from strategies.records import to_arrays, to_weights


class Rounds:
    def __init__(self, model: Classifier, server: Server) -> None:
        self.model, self.server, settings = model, server, server.settings
        self.unit, self.numbers = "round", range(1, settings.rounds + 1)
        self.ask: Ask = server.sums.ask
        make_parts(settings)  # so that a bad strategy is refused before the run begins

    def steps(self, done: int, state: State, on_start: OnStart) -> Progress:
        model, server, settings = self.model, self.server, self.server.settings
        if done:
            halvings = sum(number <= done for number in settings.refinement_rounds)
            spec = replace(model.spec, refinements=halvings)
            model = Classifier.around(spec, part(state, "model")).to(model.device)
        self.start = Start.from_state(state) if done else fit_start(model, self.ask, settings)
        settings = with_step_sizes(settings, self.start.step_sizes)
        if settings.closed_form and not done:
            on_start(model, settings)
        self.strategy = strategy = PerBitFedAvg(
            model.spec,
            server.nodes,
            make_parts(settings),
            frozen=model.frozen(),
            participation=settings.participation,
            bit_share=settings.bit_share,
            refine_after=settings.refinement_rounds,
            quorum=round_quorum(settings),
            most_weight=np.inf if settings.weighting == "examples" else settings.batch_size,
            seed=settings.seed,
            on_failure=server.sums.quorum.on_failure,
        )
        strategy.trained.fill_(settings.closed_form)
        if done:
            strategy.restore(part(state, "strategy"))
        config = server.config(settings, **{keys.CLASS_WEIGHTS: self.start.class_weights})
        for arrays, metrics in strategy.rounds(
            server.link, to_arrays(model.weights()), config, settings.rounds, done
        ):
            spec = replace(strategy.spec, erased=tuple(np.flatnonzero(~strategy.trained).tolist()))
            # Copies, which torch aligns: products round differently at other addresses.
            weights = {n: w.to(model.device, copy=True) for n, w in to_weights(arrays).items()}
            self.model = Classifier.around(spec, weights | model.frozen())
            yield self.model, dict(metrics)

    def state(self) -> State:
        state = nest(model=self.model.state_dict(), strategy=self.strategy.state())
        return state | self.start.state()


class Oneshot:
    """`save` takes a checkpoint. Noisy sums are kept in one, since asking again costs privacy."""

    def __init__(self, model: Classifier, server: Server, save: Callable[[], None]) -> None:
        self.model, self.server, self.save = model, server, save
        self.unit, self.numbers = "round", range(1, 2)
        self.answers: dict[str, torch.Tensor] = {}
        self.ask: Ask = server.sums.ask

    def steps(self, done: int, state: State, on_start: OnStart) -> Progress:
        settings, sums, numbers = self.server.settings, self.server.sums, map(str, count())
        self.answers, error = dict(state), None

        def ask_once(question: str, model: Classifier, given: Sums, share: float) -> Sums:
            if not part(self.answers, number := next(numbers)):
                self.answers |= nest(**{number: sums.ask(question, model, given, share)})
                self.answers["heard"] = torch.tensor(
                    [sums.clients, sums.spent], dtype=torch.float64
                )
                self.save()
            clients, sums.spent = self.answers["heard"].tolist()
            sums.clients = int(clients)
            return part(self.answers, number)

        if settings.dp_epsilon:
            sums.budget = budget_for(settings.dp_epsilon, settings.dp_delta)
            rng = generator(settings.seed, "filters")
            fit_privately(self.model, ask_once, rng, balance=settings.balance_classes)
        else:
            error = fit_start(self.model, sums.ask, settings).error
        row = {"train_loss": error, "clients": sums.clients, "bytes_up": 0, "bytes_down": 0}
        yield self.model, row

    def state(self) -> State:
        return self.answers
