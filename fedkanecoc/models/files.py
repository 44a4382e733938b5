"""The model file: safetensors, with the spec in its header. Equal models give equal bytes."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from fedkanecoc.errors import RunError
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.migration import check_format_1, spec_of_format_1, tensors_of_format_1
from fedkanecoc.models.spec import ModelSpec

FORMAT = 2
_KEY = "fedkanecoc"  # a single key, because safetensors writes several in random order


def model_bytes(model: Classifier) -> bytes:
    spec = json.loads(model.spec.to_json())
    tensors = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    header = {"format": FORMAT, "spec": spec, "sha256": _checksum(spec, tensors)}
    return save(tensors, {_KEY: json.dumps(header)})


@standard_torch()
def load_model(path: str | Path) -> Classifier:
    if not Path(path).is_file():
        raise RunError(f"{path} is not a file. A run's model is its model.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            # Copies, which torch aligns: products round differently at other addresses.
            tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        if header["format"] <= FORMAT:
            return _checked_model(header, tensors)
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, SafetensorError) as error:
        raise RunError(f"{path} is not a whole fedkanecoc model: {error}") from error
    raise RunError(f"{path} has format {header['format']}; upgrade fedkanecoc to open it.")


def _checked_model(header: dict[str, Any], tensors: dict[str, Tensor]) -> Classifier:
    spec = header["spec"]
    if header["format"] == 1 and "sha256" not in header:
        check_format_1(tensors)
        spec, tensors = spec_of_format_1(spec), tensors_of_format_1(tensors)
    elif header["sha256"] != _checksum(spec, tensors):
        raise ValueError("it is damaged, since its contents do not have their checksum")
    return Classifier.around(ModelSpec.from_json(json.dumps(spec)), tensors)


def _checksum(spec: Mapping[str, Any], tensors: Mapping[str, Tensor]) -> str:
    return hashlib.sha256(json.dumps(spec).encode() + save(dict(tensors))).hexdigest()
