"""What a client keeps between rounds, such as SCAFFOLD's control variate or its own layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Weights
from fedkanecoc.tensors import Tensors, copied


@dataclass(frozen=True)
class RoundStore:
    """Tensors that are stored under the round that made them.

    The server names the last round in which it accepted this client's update, and the client goes
    on from that. So an update that was lost or refused leaves the two in step.
    """

    store: Store
    kind: str
    accepted_round: int

    def read(self) -> Tensors:
        """Nothing before the first accepted round."""
        if not self.accepted_round:
            return {}
        stored = self.store.read(f"{self.kind}-{self.accepted_round}")
        if not stored:
            raise RunError(f"it has lost its memory of round {self.accepted_round}")
        return stored

    def write(self, tensors: Tensors, server_round: int) -> None:
        self.store.write(f"{self.kind}-{server_round}", tensors)

    def prune(self, server_round: int, checkpointed_rounds: Sequence[int]) -> None:
        """Drop the earlier ones that neither this run nor a resumed one can ask for."""
        prefix = f"{self.kind}-"
        for name in set(self.store.in_memory) - {f"{prefix}{self.accepted_round}"}:
            if name.startswith(prefix):
                del self.store.in_memory[name]
        for file in self.store.files(prefix):
            number = int(file.stem.removeprefix(prefix))
            if number < server_round and number not in (self.accepted_round, *checkpointed_rounds):
                file.unlink(missing_ok=True)


class ClientMemory:
    """What an objective remembers, of all blocks. It starts as zeros."""

    def __init__(self, rounds: RoundStore, blocks: int, like: Weights) -> None:
        self.rounds, stored = rounds, rounds.read()
        if stored:
            self.tensors = copied({name: stored[name] for name in like})
        else:
            self.tensors = {name: torch.zeros(blocks, *t.shape[1:]) for name, t in like.items()}

    def of_blocks(self, blocks: Sequence[int]) -> Weights:
        return {name: tensor[list(blocks)] for name, tensor in self.tensors.items()}

    def add(self, blocks: Sequence[int], change: Weights, server_round: int) -> None:
        for name, tensor in self.tensors.items():
            tensor[list(blocks)] += change[name]
        self.rounds.write(self.tensors, server_round)
