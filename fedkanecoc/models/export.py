"""A model with its preprocessing and decoding, as one torch module and as an ONNX file."""

import copy
import json
import logging
import warnings

import numpy as np
import torch
from torch import Tensor, nn

from fedkanecoc.data.depths import EIGHT_BITS
from fedkanecoc.data.images import cut_sides
from fedkanecoc.errors import RunError
from fedkanecoc.features.backbone import Backbone
from fedkanecoc.hardware import standard_torch
from fedkanecoc.models.model import Model
from fedkanecoc.models.readings import towards_even
from fedkanecoc.resizing import resizing_weights


class Predictor(nn.Module):
    """Gives what `predict_proba` and `unfamiliar` give, from a tensor, and can be exported.

    Args:
        model: A trained model.
        source_size: The width and height of the images that it is to take. They are cropped and
            resized as `predict` does it. By default they have the model's size.
    """

    across: Tensor
    down: Tensor

    def __init__(self, model: Model, source_size: tuple[int, int] | None = None) -> None:
        super().__init__()
        self.model, spec = model, model.spec
        self.shape = spec.shape
        if isinstance(model.features, Backbone):
            self.model = model = copy.deepcopy(model)
            assert isinstance(model.features, Backbone)
            model.features.hold_network()
        if source_size and (spec.columns or spec.is_volume):
            raise RunError("source-size: this model takes no 2D images.")
        if source_size and source_size[::-1] != spec.shape[:2]:
            sides = cut_sides(source_size, spec)
            if len(sides) > 1:
                raise RunError(
                    "source-size: the model cannot know how images of that size were framed. Its "
                    f"own were cut from images of about {spec.source_side} pixels a side."
                )
            [side], (width, height) = sides, source_size
            self.shape = (height, width, spec.shape[2])
            self.register_buffer("across", _resampling(width, side, spec.shape[1]))
            self.register_buffer("down", _resampling(height, side, spec.shape[0]))
        self.eval()

    def example_input(self) -> Tensor:
        """Two rows of zeros, of the type and shape that `forward` takes."""
        spec = self.model.spec
        image_type = torch.uint8 if spec.value_range == EIGHT_BITS else torch.float32
        return torch.zeros(2, *self.shape, dtype=torch.float64 if spec.columns else image_type)

    def forward(self, examples: Tensor) -> tuple[Tensor, Tensor]:
        model = self.model
        if not model.spec.columns:
            examples = self._framed(examples)
        inputs = model.prepare(examples)
        scores = model.head.decode(model.outputs(inputs).logits)
        probabilities = (scores / model.spec.temperature).softmax(dim=1)
        if model.spec.is_multi_label:
            factors, offsets = scores.new_tensor(model.spec.finding_calibration or [(1, 0)]).T
            probabilities = (scores * factors + offsets).sigmoid()
        if not model.familiarity:
            return probabilities, probabilities[:, 0] < 0
        is_familiar = model.distances_of_pass(examples, inputs) <= model.familiarity.limit
        if not model.spec.is_multi_label:
            probabilities = probabilities.where(is_familiar[:, None], towards_even(probabilities))
        return probabilities, ~is_familiar

    def _framed(self, images: Tensor) -> Tensor:
        """In 8 bits and at the model's size. Pillow rounds after each direction, so this does."""
        spec = self.model.spec
        if spec.value_range != EIGHT_BITS:
            low, high = spec.value_range
            images = ((images - low) * (255 / (high - low))).round().clamp(0, 255)
        if self.shape != spec.shape:
            planes = images.float().permute(0, 3, 1, 2)
            planes = (planes @ self.across.T + 0.5).floor()
            images = (self.down @ planes + 0.5).floor().permute(0, 2, 3, 1)
        return images.to(torch.uint8)


@standard_torch()
def onnx_bytes(predictor: Predictor) -> bytes:
    """For any number of rows. The file's metadata names the classes, and a table's columns and
    their categories."""
    spec, log = predictor.model.spec, logging.getLogger("torch.onnx")
    level = log.level
    with warnings.catch_warnings(action="ignore"):
        log.setLevel(logging.ERROR)
        try:
            program = torch.onnx.export(
                predictor,
                (predictor.example_input(),),
                input_names=["examples"],
                output_names=["probabilities", "unfamiliar"],
                dynamic_shapes=({0: "rows"},),
                verbose=False,
            )
        except torch.onnx.OnnxExporterError as error:
            cause = str(error.__cause__ or error).strip().splitlines()[0]
            raise RunError(
                f"Torch cannot export this module ({cause}). Its forward pass must not branch on "
                "its input, and should use x.shape[0] in place of len(x)."
            ) from error
        finally:
            log.setLevel(level)
    assert program
    for node in program.model.graph.all_nodes():
        node.metadata_props.clear()  # which would hold this machine's paths
    names: dict[str, tuple[object, ...]] = {
        "class_names": spec.class_names,
        "columns": spec.columns,
    }
    names["categories"] = tuple(column.categories for column in spec.types)
    program.model.metadata_props.update({key: json.dumps(value) for key, value in names.items()})
    return program.model_proto.SerializeToString()


def _resampling(length: int, side: int, new_length: int) -> Tensor:
    """New x old pixels: the weights of a central cut of `side`, and of Pillow's resizing of it."""
    side = side or length
    weights = resizing_weights(side, new_length)
    before = (length - side) // 2
    return torch.tensor(np.pad(weights, ((0, 0), (before, length - side - before))))
