"""Why a client gave no usable reply."""

from enum import IntEnum
from typing import NamedTuple

from fedkanecoc.errors import RunError
from fedkanecoc.plugins import describe_error


class Cause(IntEnum):
    ERROR = 0  # it raised one, was silent, or sent what the server refuses
    AWAY = 1  # it could not be reached, and may come back
    DROPOUT = 2  # a simulated absence
    STRAGGLER = 3  # a simulated reply that came too late
    FATAL = 4  # a fault of the simulator, such as a full disk; going on would change the model

    @property
    def is_simulated(self) -> bool:
        return self in (Cause.DROPOUT, Cause.STRAGGLER)


class Failure(NamedTuple):
    """What a federation gets from a client in place of a reply."""

    reason: str
    cause: Cause = Cause.ERROR

    @classmethod
    def from_error(cls, error: Exception) -> "Failure":
        cause = Cause.FATAL if isinstance(error, SimulatorError) else Cause.ERROR
        return cls(describe_error(error), cause)

    def in_words(self, server_round: int, client: int) -> str:
        return f"Round {server_round}: client {client} failed: {self.reason}"


class SimulatorError(RunError):
    """A simulated client cannot work, through no fault that the simulation is about."""


class ClientLost(RunError):
    """A total cannot be had without a client that has stopped answering."""
