"""What a client's objective keeps between rounds, such as SCAFFOLD's control variate."""

from typing import cast

import torch
from flwr.app import RecordDict

from clients.node import storing
from clients.replies import record
from clients.task import Task
from fedkanecoc import messages as keys
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Weights
from fedkanecoc.sealed import read_sealed, write_sealed


class Memory:
    """Kept by round, and for all bits. The server names the last round that it accepted, so an
    update that was lost or refused leaves the two in step.

    Flower's `state` follows a client around a cluster, and its folder outlasts a crash.
    """

    def __init__(self, state: RecordDict, task: Task, bits: list[int], like: Weights) -> None:
        self.state, self.bits, self.round = state, bits, task.text(keys.ROUND)
        self.folder = task.node.folder()
        rounds = cast(list[int], task.config[keys.MEMORY_ROUNDS])
        accepted = _name(rounds[0])
        for name in set(state.array_records) - {accepted}:
            del state[name]
        for file in self.folder.glob(_name("*")) if self.folder else ():
            number = file.stem.rpartition("-")[2]
            if int(number) < int(self.round) and int(number) not in rounds:
                file.unlink(missing_ok=True)
        if accepted in state:
            self.whole = task.copies(state.array_records[accepted])
        elif not rounds[0]:
            self.whole = {
                name: torch.zeros(task.spec.networks, *tensor.shape[1:], device=task.device)
                for name, tensor in like.items()
            }
        elif self.folder and (stored := read_sealed(self.folder / accepted)):
            self.whole = {name: stored[name].to(task.device, copy=True) for name in like}
        else:
            raise RunError(f"it has lost its memory of round {rounds[0]}")

    def recall(self) -> Weights:
        return {name: tensor[self.bits] for name, tensor in self.whole.items()}

    def add(self, change: Weights) -> None:
        for name, tensor in self.whole.items():
            tensor[self.bits] += change[name]
        self.state[_name(self.round)] = record(self.whole)
        if self.folder:
            with storing():
                write_sealed(self.folder / _name(self.round), self.whole)


def _name(server_round: object) -> str:
    return f"{keys.MEMORY}-{server_round}"
