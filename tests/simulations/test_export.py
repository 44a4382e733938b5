import json

import numpy as np
import pytest
import torch
from PIL import Image

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.errors import RunError
from fedkanecoc.models.export import Predictor
from fedkanecoc.models.files import load_model
from tests import networks
from tests.helpers import call, rng, simulate, write_images, write_medmnist, write_wine

onnxruntime = pytest.importorskip("onnxruntime")


def exported(folder, *options):
    call("export", folder.path, "--out", folder.path / "model.onnx", *options)
    return onnxruntime.InferenceSession(folder.path / "model.onnx")


def assert_same(session, model, examples):
    """A feature that lies between two of its 256 levels may round the other way."""
    probabilities, unfamiliar = session.run(None, {"examples": examples})
    np.testing.assert_allclose(probabilities, model.predict_proba(examples), atol=0.01)
    assert np.array_equal(unfamiliar, model.unfamiliar(examples))


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"preset": "paper-fedavg"},
        {"kan": "fast", "hidden": 3, "decoding": "soft", "bit-share": 0.1, "rounds": 1},
        {"model": "cnn"},
        {"stem": "mlp"},
    ],
    ids=str,
)
def test_the_onnx_file_gives_the_models_predictions(tmp_path, values):
    folder = simulate(tmp_path / "run", write_medmnist(tmp_path, rows=200) | values)
    model, session = load_model(folder.path / "model.safetensors"), exported(folder)
    known = load_dataset(folder.settings()).test.examples[:30]
    images = np.concatenate([known, rng().integers(256, size=(7, 4, 4, 3), dtype=np.uint8)])
    assert 0 < model.unfamiliar(images).sum() < len(images)
    assert_same(session, model, images)
    assert_same(session, model, images[:1])
    names = json.loads(session.get_modelmeta().custom_metadata_map["class_names"])
    assert names == list(model.spec.class_names)
    assert b"site-packages" not in (folder.path / "model.onnx").read_bytes()


def test_a_table_in_its_own_units(tmp_path):
    folder = simulate(tmp_path / "run", write_wine(tmp_path / "wine.csv"))
    rows = load_dataset(folder.settings()).test.examples
    assert_same(
        exported(folder), load_model(folder.path / "model.safetensors"), np.r_[rows, rows * 9]
    )


def test_an_own_module_on_images_of_another_range(tmp_path):
    own = f"{networks.__file__}:with_batch_norm"
    folder = simulate(tmp_path, {"model": own})
    model = load_model(folder.path / "model.safetensors", networks.with_batch_norm)
    digits = load_dataset(folder.settings()).test.examples.astype(np.float32) * 16 / 255
    assert_same(exported(folder, "--model", own), model, digits.round())


def test_photographs_are_cropped_and_resized_as_predict_does_it(tmp_path):
    def enlarged(picture, path):
        picture.resize((50, 41), Image.Resampling.BICUBIC).save(path)

    folder = simulate(tmp_path / "run", write_images(tmp_path / "x", save=enlarged) | {"crop": 30})
    photos = np.stack([np.asarray(Image.open(p))[..., None] for p in tmp_path.glob("x/*/*.png")])
    model = load_model(folder.path / "model.safetensors")
    assert_same(exported(folder, "--source-size", "50x41"), model, photos)
    with pytest.raises(RunError, match="cannot know how images of that size were framed"):
        Predictor(model, (200, 200))


def test_torch_export_takes_the_model_and_leaves_it_usable(tmp_path):
    folder = simulate(tmp_path / "run", write_medmnist(tmp_path, rows=200) | {"grid": 7})
    model = load_model(folder.path / "model.safetensors")
    images = torch.tensor(load_dataset(folder.settings()).test.examples)
    program = torch.export.export(
        model, (images[:5],), dynamic_shapes=({0: torch.export.Dim("n")},)
    )
    errors = np.abs(program.module()(images).numpy(force=True) - model.logits(images))
    assert np.quantile(errors, 0.95) < 1e-4  # in the rest, a feature has rounded the other way


def test_a_module_that_torch_cannot_export_gets_advice(tmp_path):
    own = f"{networks.__file__}:Unruly"
    with pytest.raises(RunError, match=r"x\.shape\[0\] in place of len"):
        exported(simulate(tmp_path, {"model": own}), "--model", own)
    assert not (tmp_path / "model.onnx").exists()
