"""The state of training, as tensors under names like `server/velocity`."""

from collections.abc import Mapping

from torch import Tensor

State = Mapping[str, Tensor]


def nest(**parts: State) -> dict[str, Tensor]:
    return {f"{key}/{name}": tensor for key, part in parts.items() for name, tensor in part.items()}


def part(state: State, key: str) -> dict[str, Tensor]:
    prefix = f"{key}/"
    return {name.removeprefix(prefix): t for name, t in state.items() if name.startswith(prefix)}
