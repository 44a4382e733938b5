"""What a client's objective keeps between rounds, such as SCAFFOLD's control variate."""

import torch
from flwr.app import ArrayRecord, RecordDict

from clients.task import Task
from fedkanecoc import messages as keys
from fedkanecoc.models.classifier import Weights


class Memory:
    """Kept by round, and for all bits. The server names the last round that it accepted, so an
    update that was lost or refused leaves the two in step."""

    def __init__(self, state: RecordDict, task: Task, bits: list[int], like: Weights) -> None:
        self.state, self.bits, self.round = state, bits, task.text(keys.ROUND)
        accepted = _name(task.text(keys.MEMORY_ROUND))
        for name in set(state.array_records) - {accepted}:
            del state[name]
        self.whole = (
            task.copies(state.array_records[accepted])
            if task.config[keys.MEMORY_ROUND]
            else {
                name: torch.zeros(task.spec.networks, *tensor.shape[1:], device=task.device)
                for name, tensor in like.items()
            }
        )

    def recall(self) -> Weights:
        return {name: tensor[self.bits] for name, tensor in self.whole.items()}

    def add(self, change: Weights) -> None:
        for name, tensor in self.whole.items():
            tensor[self.bits] += change[name]
        self.state[_name(self.round)] = ArrayRecord(torch_state_dict=self.whole)


def _name(server_round: str) -> str:
    return f"{keys.MEMORY}-{server_round}"
