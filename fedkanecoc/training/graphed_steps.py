"""Autograd's step on a GPU, recorded once as a CUDA graph and then replayed.

A step is about a hundred kernels, and Python takes far longer to launch each than it runs.
"""

import threading
from functools import cache
from typing import NamedTuple, cast
from weakref import WeakKeyDictionary, proxy

import torch
from torch import Tensor, nn

from fedkanecoc.models.model import Model
from fedkanecoc.training.steps import AutogradStepper, LossTerms

_ROWS = 64  # a short batch is padded to a multiple of this, so that few graphs serve all sizes

_recording = threading.Lock()
_steppers: WeakKeyDictionary[nn.Module, "GraphedStepper"] = WeakKeyDictionary()


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    inputs: Tensor
    labels: Tensor
    shares: Tensor


class GraphedStepper(AutogradStepper):
    """A graph holds addresses, so all that a step reads is copied into the same tensors."""

    def __init__(self, model: Model, terms: LossTerms, optimizer: str) -> None:
        # A proxy, or this stepper would keep its own key in `_steppers` alive.
        super().__init__(
            cast(Model, proxy(model)), LossTerms(*(term.clone() for term in terms)), optimizer
        )
        self.addresses = _addresses(model)
        self.recordings: dict[int, _Recording] = {}

    def step(self, inputs: Tensor, labels: Tensor) -> None:
        count = len(inputs)
        rows = -(-count // _ROWS) * _ROWS
        if rows not in self.recordings:
            self.recordings[rows] = self._record(inputs.new_zeros(rows, inputs.shape[1]))
        recording = self.recordings[rows]
        recording.inputs[:count] = inputs
        recording.labels[:count] = labels
        recording.shares.copy_(_shares(count, rows, inputs.device))
        recording.graph.replay()

    def _record(self, inputs: Tensor) -> _Recording:
        device, graph = inputs.device, torch.cuda.CUDAGraph()
        labels, shares = inputs.new_zeros(len(inputs)).long(), inputs.new_zeros(len(inputs)).float()
        state = [*self.weights.values(), *self.state()]
        before = [tensor.clone() for tensor in state]
        # Autograd's own thread would mix other clients' kernels into the recording.
        with (
            _recording,
            torch.cuda.device(device),
            torch.autograd.set_multithreading_enabled(False),
        ):
            # A first step fills the caches, which a recording cannot do.
            self.descend(self.losses(inputs, labels), labels, shares)
            with torch.cuda.stream(_side_stream(device)):
                graph.capture_begin(capture_error_mode="relaxed")  # other clients keep training
                try:
                    self.descend(self.losses(inputs, labels), labels, shares)
                finally:
                    graph.capture_end()
        for tensor, saved in zip(state, before, strict=True):
            tensor.copy_(saved)
        return _Recording(graph, inputs, labels, shares)


def graphed_stepper(model: Model, terms: LossTerms, optimizer: str) -> GraphedStepper:
    """The model's last one, started afresh: recording takes as long as a hundred steps."""
    stepper = _steppers.get(model)
    wanted = optimizer == "adam", _addresses(model)
    if not stepper or (bool(stepper.optimizer_state.means), stepper.addresses) != wanted:
        stepper = _steppers[model] = GraphedStepper(model, terms, optimizer)
    for kept, given in zip(stepper.terms, terms, strict=True):
        kept.copy_(given)
    for tensor in stepper.state():
        tensor.zero_()
    return stepper


def _addresses(model: Model) -> list[int]:
    return [weight.data_ptr() for weight in model.parameters()]


@cache
def _shares(count: int, rows: int, device: torch.device) -> Tensor:
    return (torch.arange(rows, device=device) < count) / count


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """Only for recording. All graphs run on the main stream, so they can share workspaces."""
    return torch.cuda.Stream(device)
