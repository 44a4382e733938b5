"""What a program hands to a model, prepared as the commands prepare their files."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema


def as_framings(examples: Any, schema: Schema) -> np.ndarray:
    """Rows x framings x the schema's shape."""
    if schema.columns:
        return _as_rows(examples, schema)[:, None]
    if not isinstance(examples, list | tuple):
        return _as_images(np.asarray(examples), schema)
    if examples and all(isinstance(example, str | Path) for example in examples):
        from fedkanecoc.data.unlabelled import read_inputs

        return read_inputs([Path(example) for example in examples], schema)[1]
    from fedkanecoc.data.images import join_framings

    return join_framings([_as_images(np.asarray(image)[None], schema) for image in examples])


def _as_rows(examples: Any, schema: Schema) -> np.ndarray:
    import pandas as pd

    from fedkanecoc.data.tables.columns import read_frames

    if not isinstance(examples, pd.DataFrame):
        shape = np.shape(examples)[1:]
        if shape != schema.shape:
            raise RunError(f"The model takes rows of the shape {schema.shape}, not {shape}.")
        examples = pd.DataFrame(examples, columns=schema.columns)

    numeric = examples.select_dtypes(["number", "bool"])
    takes_numbers = all(column.kind == "number" for column in schema.types)
    if takes_numbers and set(schema.columns) <= set(numeric.columns):
        rows = numeric[list(schema.columns)].to_numpy(np.float64, na_value=np.nan)
        if np.isinf(rows).any():
            raise RunError(f"Row {np.isinf(rows).any(axis=1).argmax()} has an infinite value.")
        return rows
    try:
        return read_frames([examples], schema)[0][0]
    except RunError as error:
        raise RunError(f"Cannot use the rows: {error}.") from None


def _as_images(images: np.ndarray, schema: Schema) -> np.ndarray:
    """8-bit images run from 0 to 255. Others are in the units of the training data."""
    from fedkanecoc.data.depths import EIGHT_BITS
    from fedkanecoc.data.images import framings

    # Three axes that end in channels are one image, and not many narrow ones.
    are_grey = images.ndim == 3 and (images.shape[2] > 4 or images.shape[1:] == schema.shape[:2])
    if schema.is_volume:
        are_grey = images.ndim == 4 and images.shape[3] > 1
    images = images[..., None] if are_grey else images
    if (
        images.ndim != len(schema.shape) + 1
        or images.shape[-1] > 4
        or images.dtype.kind not in "uif"
    ):
        raise RunError(
            f"The model takes images as rows x {'depth x ' * schema.is_volume}height x width, with "
            f"up to 4 channels last, not {images.dtype} of {images.shape}."
        )
    if images.dtype.kind == "f" and not np.isfinite(images).all():
        raise RunError("An image has a pixel that is not a finite number.")
    in_own_units = images.max(initial=0) <= schema.value_range[1] < 255  # as digits are
    if images.dtype == np.uint8 and not in_own_units:
        schema = replace(schema, value_range=EIGHT_BITS)
    try:
        return framings(images, schema)
    except RunError as error:
        raise RunError(f"Cannot use the array of images: {error}.") from None
