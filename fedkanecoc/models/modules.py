"""The other kind of model: any torch module, alone or as a learned stem under a bit bank."""

import copy
import hashlib
import threading
from itertools import chain, count
from operator import attrgetter

import numpy as np
import torch
from safetensors.torch import save
from torch import Tensor, nn

from fedkanecoc.errors import RunError
from fedkanecoc.global_draws import GlobalDraws
from fedkanecoc.models.architectures import ARCHITECTURES, Factory
from fedkanecoc.models.bank import make_bank
from fedkanecoc.models.edges import on_grid
from fedkanecoc.models.model import Model, Outputs, Weights
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.plugins import blaming
from fedkanecoc.seeds import generator
from fedkanecoc.tensors import copied

_TRIAL_ROWS = 3
_this_thread = threading.local()
_lineages = count(1)


class ModuleModel(Model):
    """A model whose network is a torch module. All of it is one block. It is in evaluation mode,
    except while a trainer takes steps.

    Args:
        spec: What the examples look like, the codebook, and in `module` the seed and options.
        factory: Takes the shape of an example, channels first, and the number of outputs. Its
            module gets floats on [-1, 1], and gives that many logits.
    """

    inputs_per_pass = 2**18

    def __init__(self, spec: ModelSpec, factory: Factory) -> None:
        super().__init__(spec)
        assert spec.module
        name, seed, options, stem_width, _ = spec.module
        self.is_users_own = factory not in ARCHITECTURES.values()
        height_and_width, channels = spec.shape[:-1], spec.shape[-1]
        shape = (spec.inputs,) if self.features else (channels, *height_and_width)
        width, rng = stem_width or spec.logits, generator(seed, "weights")
        with blaming(f"model: {name}"):
            if isinstance(factory, nn.Module):
                raise RunError("give a function of (shape, outputs) that builds the module")
            with GlobalDraws(rng, torch.device("cpu")).seeded():
                self.module = _checked(factory(shape, width, **dict(options)))
                self._statistic_names = _try_out(self.module, shape, width)
            self.is_random, self.mixes_rows = _habits(self.module, shape, in_training=False)
            self.has_independent_rows = not (
                self._statistic_names
                or (self.is_users_own and any(_habits(self.module, shape, in_training=True)))
            )
        self.width, self.lineage = width, next(_lineages)
        self.bank = make_bank(spec, width, rng) if stem_width else None
        for layer in self.module.modules():
            if isinstance(layer, nn.Linear):
                layer.register_forward_pre_hook(_note_input)
        self.eval()

    def outputs(self, inputs: Tensor) -> Outputs:
        if self.bank:
            stem_outputs = self.bank_inputs(inputs)
            return Outputs(self.bank(stem_outputs), stem_outputs)
        logits = self._run_module(inputs)
        read = vars(_this_thread).pop("last_linear_input", None)
        is_per_row = read is not None and read.numel() % len(logits) == 0
        return Outputs(logits, read.reshape(len(logits), -1) if is_per_row else logits)

    def bank_inputs(self, inputs: Tensor) -> Tensor:
        return self._run_module(inputs).tanh()  # which keeps them on the spline grid

    def _run_module(self, inputs: Tensor) -> Tensor:
        x = on_grid(inputs)
        if not self.features:
            x = x.unflatten(1, self.spec.shape).movedim(-1, 1).contiguous()
        may_draw = self.is_random and not (self.training or torch.compiler.is_exporting())
        with GlobalDraws(generator(0, "evaluation"), self.device, may_draw).seeded():
            return self.module(x).reshape(x.shape[0], self.width)  # `squeeze` drops a single row

    def weights(self) -> dict[str, Tensor]:
        return {name: p.data[None] for name, p in self.named_parameters() if p.requires_grad}

    def statistics(self) -> dict[str, Tensor]:
        return {name: self.get_buffer(name).float()[None] for name in self._statistic_names}

    @torch.no_grad()
    def set_weights(self, weights: Weights) -> None:
        for name, (block,) in weights.items():
            own = attrgetter(name)(self)
            own.copy_(block if own.is_floating_point() else block.round())

    def with_weights(self, weights: Weights, spec: ModelSpec | None = None) -> "ModuleModel":
        model = self.new_copy()
        model.spec = spec or self.spec
        model.set_weights(weights)
        return model

    def new_copy(self) -> "ModuleModel":
        shared = {id(part): part for part in (self.spec, self.features, self.familiarity) if part}
        return copy.deepcopy(self, shared)

    def cautions(self) -> list[str]:
        if self.is_random:
            return [
                "The module draws random numbers even in evaluation, so its scores are noisy. Does "
                "it call functional.dropout without training=self.training?"
            ]
        if self.mixes_rows:
            return [
                "The module's answer for a row depends on the other rows of its batch. Does it "
                "lack batch_first=True, or a BatchNorm's running statistics?"
            ]
        return []

    def untrained_digest(self) -> str:
        """Of the tensors that no training changes. Those never travel, so the factory must give the
        same ones on every node and in a resumed run. Empty if there are none."""
        changing = {*self.weights(), *self._statistic_names}
        tensors = chain(self.module.named_parameters("module"), self.module.named_buffers("module"))
        fixed = copied({name: tensor for name, tensor in tensors if name not in changing})
        return hashlib.sha256(save(fixed)).hexdigest() if fixed else ""


def _note_input(layer: nn.Module, arguments: tuple[Tensor, ...]) -> None:
    """Keeps what a linear layer reads. That of the last one is the module's representation."""
    if not torch.compiler.is_exporting():
        _this_thread.last_linear_input = arguments[0]


def _checked(module: object) -> nn.Module:
    if not isinstance(module, nn.Module):
        raise RunError(f"it should give a torch module, not {type(module).__name__}")
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise RunError("its module has no parameter to train")
    return module.cpu().float()


@torch.no_grad()
def _try_out(module: nn.Module, shape: tuple[int, ...], outputs: int) -> list[str]:
    """Check the module's outputs, and give the names of the buffers that training changes."""
    rows = torch.rand(_TRIAL_ROWS, *shape)
    logits = module.eval()(rows)  # which also gives lazy layers their weights
    if not isinstance(logits, Tensor) or logits.shape != (_TRIAL_ROWS, outputs):
        found = tuple(logits.shape) if isinstance(logits, Tensor) else type(logits).__name__
        raise RunError(
            f"for inputs of {tuple(rows.shape)} its module should give a tensor of "
            f"{(_TRIAL_ROWS, outputs)}, not {found}"
        )
    for parameter in module.parameters():  # as the optimiser's fused step expects them
        parameter.data = parameter.data.contiguous()
    trial = copy.deepcopy(module).train()
    trial(rows)
    stored = module.state_dict()
    return [
        f"module.{name}"
        for name, buffer in trial.named_buffers()
        if name in stored and not np.array_equal(buffer, stored[name], equal_nan=True)
    ]


@torch.no_grad()
def _habits(module: nn.Module, shape: tuple[int, ...], in_training: bool) -> tuple[bool, bool]:
    """Whether it draws random numbers, and whether one row's logits depend on the other rows."""
    rng, trial = generator(0, "evaluation"), copy.deepcopy(module).train(in_training)
    rows = torch.tensor(rng.uniform(-1, 1, (2 * _TRIAL_ROWS, *shape)), dtype=torch.float32)
    draws = GlobalDraws(rng, torch.device("cpu"))
    with draws.seeded():
        among_all, among_few = trial(rows)[0], trial(rows[:_TRIAL_ROWS])[0]
    return draws.are_used, not torch.allclose(among_all, among_few, rtol=1e-3, atol=1e-4)
