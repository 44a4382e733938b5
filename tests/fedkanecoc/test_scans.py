"""DICOM, NIfTI, and lists of image files."""

import io

import nibabel
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from pydicom import Dataset, dcmread, examples
from pydicom.uid import RLELossless, SecondaryCaptureImageStorage, generate_uid

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.scans import read_dicom, read_nifti
from fedkanecoc.errors import RunError
from simulations.api import Run
from simulations.configuration import resolve
from tests.helpers import call, evaluated, rng, simulate, write_images

PICTURE = rng().integers(256, size=(12, 12), dtype=np.uint8)


def write_dicom(path, pixels, shown="MONOCHROME2", bits=8, compress=False, **header):
    file = Dataset()
    file.SOPClassUID, file.SOPInstanceUID = SecondaryCaptureImageStorage, generate_uid()
    file.set_pixel_data(pixels, shown, bits)
    file.update(header)
    if compress:
        file.compress(RLELossless)
    file.save_as(path, enforce_file_format=True)
    return path


def test_one_picture_gets_one_prediction_as_png_and_as_dicom(tmp_path):
    model = Run(simulate(tmp_path / "run", write_images(tmp_path / "a")).path).model
    Image.fromarray(PICTURE).save(tmp_path / "p.png")
    deep, window = PICTURE.astype(np.uint16) * 4 + 100, {"WindowCenter": 0.5, "WindowWidth": 2041}
    window |= {"RescaleSlope": 2, "RescaleIntercept": -1220}
    files = [
        tmp_path / "p.png",
        write_dicom(tmp_path / "plain.dcm", PICTURE),
        write_dicom(tmp_path / "IM0001", 255 - PICTURE, "MONOCHROME1"),
        write_dicom(tmp_path / "packed.dcm", PICTURE, compress=True),
        write_dicom(tmp_path / "colour.dcm", np.dstack([PICTURE] * 3), "RGB"),
        write_dicom(tmp_path / "window.dcm", deep, bits=12, **window),
        write_dicom(tmp_path / "both.dcm", 1220 - deep, "MONOCHROME1", 12, **window),
        write_dicom(
            tmp_path / "deep.dcm",
            4095 - (PICTURE * (4095 / 255)).round().astype(np.uint16),
            "MONOCHROME1",
            12,
        ),
    ]
    first, *others = model.logits(files)
    for file, logits in zip(files[1:], others, strict=True):
        assert np.array_equal(logits, first), file.name


@pytest.mark.parametrize("name", ["ct", "mr", "jpeg2k", "palette_color", "rgb_color"])
def test_pydicoms_own_examples(name):
    path = examples.get_path(name)
    file, pixels = dcmread(path), read_dicom(str(path))
    assert pixels.shape == (file.Rows, file.Columns, 1 if name in ("ct", "mr") else 3)
    if name == "ct":  # which has no window, and so is in Hounsfield units
        assert np.array_equal(pixels[..., 0], file.pixel_array - 1024)
    assert pixels.std() > 10


def test_a_patients_scans_stay_in_one_split_and_no_header_reaches_the_run(tmp_path):
    def as_dicom(picture, path):
        header = {
            "PatientID": f"SECRET{path.parent.name}{int(path.stem) // 3}",
            "PatientName": "SECRET",
        }
        write_dicom(path.with_suffix(""), np.asarray(picture), **header)

    values = write_images(tmp_path / "a", count=30, save=as_dicom)
    folder = simulate(tmp_path / "run", values)
    data = load_dataset(folder.settings())
    held = [
        {(name[0], int(name.split("/")[1]) // 3) for name in s.names}
        for s in (data.train, data.val, data.test)
    ]
    assert sum(map(len, held)) == 20
    assert not [file for file in folder.path.iterdir() if b"SECRET" in file.read_bytes()]


def test_a_damaged_scan_is_named(tmp_path):
    values = write_images(tmp_path)
    whole = write_dicom(tmp_path / "dark/cut.dcm", PICTURE).read_bytes()
    (tmp_path / "dark/cut.dcm").write_bytes(whole[:-60])
    with pytest.raises(RunError, match=r"cannot read the image .*cut\.dcm"):
        load_dataset(resolve(values))


def test_a_nifti_volume_is_upright_however_it_is_stored(tmp_path):
    volume = rng().normal(size=(5, 6, 7)).astype(np.float32)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii")
    turned = np.array([[0, 1, 0, 0], [-1, 0, 0, 5], [0, 0, 1, 0], [0, 0, 0, 1]])[[0, 1, 2, 3]]
    nibabel.save(
        nibabel.Nifti1Image(volume.swapaxes(0, 1)[::-1, :, :, None], turned.astype(float)),
        tmp_path / "b.nii.gz",
    )
    for name in ("a.nii", "b.nii.gz"):
        assert np.array_equal(read_nifti(str(tmp_path / name))[..., 0], volume.T)


def test_a_list_of_images_with_sites_and_patients(tmp_path):
    write_images(tmp_path / "images", count=30)
    rows = [
        {
            "File": f"images\\{kind}\\{n}.png",
            "label": kind,
            "lab": "ab"[n // 3 % 2],
            "Patient ID": f"{kind}{n // 3}",
            "age": 40 + n,
        }
        for kind in ("dark", "light")
        for n in range(30)
    ]
    pd.DataFrame(rows).to_csv(tmp_path / "list.csv", index=False)
    folder = simulate(
        tmp_path / "run", {"dataset": str(tmp_path / "list.csv"), "site-column": "lab"}
    )
    assert (folder.settings().image_size, folder.settings().clients) == (12, 2)
    assert folder.result()["test_site_worst"]["accuracy"] == evaluated(folder.path)["accuracy"] == 1
    data = load_dataset(folder.settings())
    assert not set(data.train.patients) & set(data.test.patients)

    said = pd.read_csv(io.StringIO(call("predict", folder.path, tmp_path / "list.csv")))
    assert said["predicted"].tolist() == [row["label"] for row in rows]
    pd.DataFrame(rows).to_excel(tmp_path / "list.xlsx", index=False)
    assert resolve({"dataset": str(tmp_path / "list.xlsx")}).image_column == "File"
    (tmp_path / "images/dark/5.png").unlink()
    with pytest.raises(RunError, match="line 7, column 'File': there is no file"):
        load_dataset(folder.settings())
