"""A scanner's files: DICOM and NIfTI. Of a header, only the patient's ID and what it takes to show
the pixels are read."""

import warnings
from typing import Any

import numpy as np

_MAGIC_AT, _MAGIC = 128, b"DICM"
_MOST_VOXELS = 2**30

warnings.filterwarnings("ignore", module="pydicom")  # whose warnings quote a header's values


def is_dicom(path: str) -> bool:
    """By its first bytes, since many have no ending."""
    with open(path, "rb") as file:
        return file.read(_MAGIC_AT + len(_MAGIC))[_MAGIC_AT:] == _MAGIC or has_dicom_ending(path)


def has_dicom_ending(path: str) -> bool:
    return path.lower().endswith((".dcm", ".dicom"))


def is_nifti(path: str) -> bool:
    return path.lower().endswith((".nii", ".nii.gz"))


def patient_of(path: str) -> str:
    """Empty if the file names none."""
    from pydicom import dcmread

    header = dcmread(path, stop_before_pixels=True, force=True, specific_tags=["PatientID"])
    return str(header.get("PatientID") or "").strip()


def read_dicom(path: str) -> np.ndarray:
    """Perhaps frames, then height x width x channels, as a viewer shows them: in 8 bits through
    the file's first window; or without one, in the units of its modality."""
    from pydicom import dcmread
    from pydicom.pixels.processing import apply_color_lut

    file = dcmread(path, force=True)
    if not {"PixelData", "FloatPixelData", "DoubleFloatPixelData"} & set(file.dir()):
        raise ValueError("it is a DICOM file without an image")
    try:
        pixels = file.pixel_array
    except RuntimeError as error:
        syntax = file.file_meta.TransferSyntaxUID.name
        raise ValueError(
            f"it is damaged, or its compression ({syntax}) needs: pip install 'fedkanecoc[dicom]'"
        ) from error

    if file.PhotometricInterpretation == "PALETTE COLOR":
        colours = apply_color_lut(pixels, file)
        return (
            (colours >> 8).astype(np.uint8)
            if colours.itemsize > 1 and colours.max() > 255
            else colours.astype(np.uint8)
        )
    return pixels if file.SamplesPerPixel > 1 else _as_shown(pixels, file)[..., None]


def read_nifti(path: str) -> np.ndarray:
    """Depth x height x width x 1, upright whatever order the file has; or an image, if it has a
    single slice."""
    import nibabel

    volume: Any = nibabel.funcs.squeeze_image(nibabel.load(path))  # type: ignore[no-untyped-call]
    if len(volume.shape) > 3 or np.prod(volume.shape) > _MOST_VOXELS:
        raise ValueError(f"it has the shape {volume.shape}, which is not that of one volume")
    if len(volume.shape) == 3:
        volume = nibabel.funcs.as_closest_canonical(volume)  # type: ignore[no-untyped-call]
    return np.ascontiguousarray(np.asarray(volume.dataobj).T.squeeze())[..., None]


def _as_shown(pixels: np.ndarray, file: Any) -> np.ndarray:
    from pydicom.pixels.processing import apply_modality_lut, apply_voi_lut

    bits, is_inverted = file.get("BitsStored", 0), file.PhotometricInterpretation == "MONOCHROME1"
    stored_ends = np.array([0, 2**bits - 1]) - (
        2 ** (bits - 1) if file.get("PixelRepresentation") else 0
    )
    values, ends = (apply_modality_lut(array, file) for array in (pixels, stored_ends))

    if file.get("VOILUTSequence"):
        values = apply_voi_lut(values.round().astype(np.int64), file)
        ends = np.array([0, 2 ** file.VOILUTSequence[0].LUTDescriptor[2] - 1])
    elif file.get("WindowCenter") is not None and file.get("WindowWidth"):
        with np.errstate(over="ignore"):
            values, ends = (apply_voi_lut(x, file) for x in (values, np.array([-1e30, 1e30])))
    else:
        return (ends.sum() - values).astype(values.dtype) if is_inverted else values

    shares = (values - ends[0]) / (ends[1] - ends[0])
    return (255 * (1 - shares if is_inverted else shares)).round().astype(np.uint8)
