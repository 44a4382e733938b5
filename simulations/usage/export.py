"""`fedkanecoc export`."""

import importlib.util
import re
from pathlib import Path

from fedkanecoc.errors import RunError
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.export import Predictor, onnx_bytes
from fedkanecoc.storage import write_whole
from simulations.reports.terminal import plain_console
from simulations.usage.opening import open_model


def export(path: Path, out: Path, source_size: str | None, factory: Factory | None = None) -> None:
    if not importlib.util.find_spec("onnxscript"):
        raise RunError("export needs ONNX: pip install 'fedkanecoc[onnx]'")
    predictor = Predictor(open_model(path, factory), _size(source_size) if source_size else None)
    write_whole(out, onnx_bytes(predictor))
    example = predictor.example_input()
    kind, shape = str(example.dtype).removeprefix("torch."), " x ".join(map(str, predictor.shape))
    plain_console().print(
        f"It takes examples as {kind} of rows x {shape}, and gives probabilities and unfamiliar."
    )
    plain_console().print(f"Model: {out.absolute()}")


def _size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([1-9]\d{0,3})(?:\s*x\s*([1-9]\d{0,3}))?", text.strip().lower())
    if not match:
        raise RunError(
            f"source-size = {text!r}: should be WIDTHxHEIGHT, like 360x363, below 10000."
        )
    return int(match[1]), int(match[2] or match[1])
