"""The model file: safetensors, with the spec in its header. Equal models give equal bytes."""

import json
from pathlib import Path

from safetensors import SafetensorError, safe_open
from safetensors.torch import save

from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.spec import ModelSpec

FORMAT = 1
_KEY = "fedkanecoc"  # a single key, because safetensors writes several in random order


def model_bytes(model: Classifier) -> bytes:
    header = {"format": FORMAT, "spec": json.loads(model.spec.to_json())}
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    return save(weights, {_KEY: json.dumps(header)})


def load_model(path: str | Path) -> Classifier:
    if not Path(path).is_file():
        raise RunError(f"{path} is not a file. A run's model is its model.safetensors.")
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[_KEY])
            # Copies, which torch aligns: products round differently at other addresses.
            weights = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
    except (OSError, KeyError, SafetensorError) as error:
        raise RunError(f"{path} is not a whole fedkanecoc model: {error}") from error
    if header["format"] > FORMAT:
        raise RunError(f"{path} has format {header['format']}; upgrade fedkanecoc to open it.")
    return Classifier.around(ModelSpec.from_json(json.dumps(header["spec"])), weights)
