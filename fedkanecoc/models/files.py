"""The model file: safetensors, with the spec in its header. Equal models give equal bytes."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedkanecoc.errors import RunError
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.kinds import build_model
from fedkanecoc.models.migration import check_format_1, spec_of_format_1, tensors_of_format_1
from fedkanecoc.models.model import Model
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.tensors import Tensors, copied

FORMAT = 2
MODEL = "model.safetensors"
_KEY = "fedkanecoc"  # a single key, because safetensors writes several in random order
_ROUNDING = 0.01  # of the largest logit: what another machine or version of torch may change


def model_bytes(model: Model) -> bytes:
    spec, tensors = json.loads(model.spec.to_json()), copied(model.state_dict())
    header = {"format": FORMAT, "spec": spec, "sha256": _checksum(spec, tensors)}
    if model.spec.module:
        header["probe"] = _probe(model).tolist()
    return save(tensors, {_KEY: json.dumps(header)})


def model_file(path: str | Path) -> Path:
    """`path` is that file, or its run's folder."""
    return Path(path, MODEL) if Path(path).is_dir() else Path(path)


def read_spec(path: Path) -> ModelSpec:
    """Of a stored model. It needs no code of the user's."""
    return _read(path)[0]


@standard_torch()
def load_model(path: str | Path, factory: Factory | None = None) -> Model:
    """Open a stored model.

    Args:
        path: A run's `model.safetensors`.
        factory: The function that built the model, if it was your own.
    """
    spec, tensors, probe = _read(Path(path))
    with _blaming_the_file(Path(path)):
        if spec.module:
            return _restored_module(build_model(spec, factory=factory), tensors, probe)
        return Classifier.from_state_dict(spec, tensors)


def _read(path: Path) -> tuple[ModelSpec, Tensors, list[list[float]]]:
    if not path.is_file():
        raise RunError(f"{path} is not a file. A run's model is its {MODEL}.")
    with _blaming_the_file(path):
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            tensors = copied({name: file.get_tensor(name) for name in file.keys()})  # noqa: SIM118
        if header["format"] > FORMAT:
            raise RunError(f"{path} has format {header['format']}; upgrade fedkanecoc to open it.")
        return *_checked_contents(header, tensors), header.get("probe", [])


@contextmanager
def _blaming_the_file(path: Path) -> Iterator[None]:
    try:
        yield
    except RunError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise RunError(f"{path} is not a whole fedkanecoc model: {error}") from error


def _checked_contents(
    header: Mapping[str, Any], tensors: Tensors
) -> tuple[ModelSpec, dict[str, torch.Tensor]]:
    spec = header["spec"]
    if header["format"] == 1 and "sha256" not in header:
        check_format_1(tensors)
        spec, tensors = spec_of_format_1(spec), tensors_of_format_1(tensors)
    elif header["sha256"] != _checksum(spec, tensors):
        raise ValueError("it is damaged, since its contents do not have their checksum")
    return ModelSpec.from_json(json.dumps(spec)), dict(tensors)


def _restored_module(model: Model, tensors: Tensors, probe: list[list[float]]) -> Model:
    """A module's code is not in the file, so this checks that it still computes the same."""
    assert model.spec.module
    changed = f"model: this is not the {model.spec.module.name} that was trained"
    shapes = {name: tensor.shape for name, tensor in model.state_dict().items()}
    if shapes != {name: tensor.shape for name, tensor in tensors.items()}:
        raise RunError(f"{changed}; its layers have other names or sizes.")
    model.load_state_dict(tensors)
    if not np.allclose(_probe(model), probe, rtol=0, atol=_ROUNDING * np.abs(probe).max()):
        raise RunError(f"{changed}; with the same weights it gives other outputs.")
    return model


def _probe(model: Model) -> np.ndarray:
    """The logits of two fixed, made-up rows."""
    levels = torch.arange(model.spec.inputs) * torch.tensor([[7], [101]]) % 256
    return model.on(torch.device("cpu")).logits_of(levels.to(torch.uint8))


def _checksum(spec: Mapping[str, Any], tensors: Tensors) -> str:
    return hashlib.sha256(json.dumps(spec).encode() + save(dict(tensors))).hexdigest()
