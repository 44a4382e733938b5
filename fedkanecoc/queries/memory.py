"""What a client's objective keeps between rounds, such as SCAFFOLD's control variate."""

from collections.abc import Sequence

import torch

from fedkanecoc.errors import RunError
from fedkanecoc.federation.store import Store
from fedkanecoc.models.model import Weights
from fedkanecoc.tensors import copied

_PREFIX = "memory-"


class ClientMemory:
    """A client's memory of all blocks, stored under the round that made it.

    The server names the last round in which it accepted this client's update, and the client goes
    on from that. So an update that was lost or refused leaves the two in step.
    """

    def __init__(self, store: Store, accepted_round: int, blocks: int, like: Weights) -> None:
        self.store, self.accepted_round = store, accepted_round
        if not accepted_round:
            self.tensors = {name: torch.zeros(blocks, *t.shape[1:]) for name, t in like.items()}
        elif stored := store.read(f"{_PREFIX}{accepted_round}"):
            self.tensors = copied({name: stored[name] for name in like})
        else:
            raise RunError(f"it has lost its memory of round {accepted_round}")

    def of_blocks(self, blocks: Sequence[int]) -> Weights:
        return {name: tensor[list(blocks)] for name, tensor in self.tensors.items()}

    def add(self, blocks: Sequence[int], change: Weights, server_round: int) -> None:
        for name, tensor in self.tensors.items():
            tensor[list(blocks)] += change[name]
        self.store.write(f"{_PREFIX}{server_round}", self.tensors)

    def prune(self, server_round: int, checkpointed_rounds: Sequence[int]) -> None:
        """Drop the earlier memories that neither this run nor a resumed one can ask for."""
        for name in set(self.store.in_memory) - {f"{_PREFIX}{self.accepted_round}"}:
            del self.store.in_memory[name]
        for file in self.store.files(_PREFIX):
            number = int(file.stem.removeprefix(_PREFIX))
            if number < server_round and number not in (self.accepted_round, *checkpointed_rounds):
                file.unlink(missing_ok=True)
