"""What a client keeps between rounds, such as SCAFFOLD's control variate or its own layers."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Weights
from fedkanecoc.tensors import Tensors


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
        self.store.write_soon(f"{self.kind}-{server_round}", tensors)

    def prune(self, server_round: int, checkpointed_rounds: Sequence[int]) -> None:
        """Drop the earlier ones that neither this run nor a resumed one can ask for."""
        prefix = f"{self.kind}-"
        for name in set(self.store.in_memory) - {f"{prefix}{self.accepted_round}"}:
            if name.startswith(prefix):
                del self.store.in_memory[name]
        for name in self.store.file_names(prefix):
            number = int(name.removeprefix(prefix).partition(".")[0])
            if number < server_round and number not in (self.accepted_round, *checkpointed_rounds):
                self.store.delete_file(name)


class ClientMemory:
    """What an objective remembers. It starts as zeros, for all `block_count` blocks.

    `recalled` is its part for the `blocks` that are trained now, and must not be changed.
    """

    def __init__(
        self, rounds: RoundStore, blocks: Sequence[int], block_count: int, like: Weights
    ) -> None:
        self.rounds, self.tensors = (
            rounds,
            rounds.read()
            or {name: torch.zeros(block_count, *tensor.shape[1:]) for name, tensor in like.items()},
        )
        self.blocks = torch.tensor(blocks) if len(blocks) < block_count else None
        self.recalled = {
            name: self.tensors[name] if self.blocks is None else self.tensors[name][self.blocks]
            for name in like
        }

    def write(self, remembered: Weights, server_round: int) -> None:
        """In place of `recalled`. It keeps these tensors."""
        tensors = {name: remembered[name].cpu() for name in self.recalled}
        if self.blocks is not None:
            for name, part in tensors.items():
                tensors[name] = self.tensors[name].index_copy(0, self.blocks, part)
        self.rounds.write(tensors, server_round)
