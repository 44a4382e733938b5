import numpy as np
import pytest

from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import load_model, model_bytes
from tests.helpers import fitted, small_model, small_rows


def test_one_seed_gives_one_file():
    assert len({model_bytes(small_model(scale=True)) for _ in range(100)}) == 1
    assert model_bytes(small_model(seed=1)) != model_bytes(small_model(seed=2))


@pytest.mark.parametrize(
    "options",
    [
        {"scale": True},
        {"bits": 0},
        {"kan": "linear"},
        {"refinements": 2, "erased": (1, 4)},
        {"feature_count": 9, "symmetric": True},
        {"kan": "fast"},
        {"kan": "faster"},
        {"centred": True, "hidden": ()},
    ],
)
def test_a_stored_model_predicts_the_same(tmp_path, options):
    images, labels = small_rows()
    model = fitted(small_model(**options), images, labels, closed_form=False)
    (tmp_path / "model").write_bytes(model_bytes(model))
    loaded = load_model(tmp_path / "model")
    assert loaded.spec == model.spec
    assert np.array_equal(loaded.predict_proba(images), model.predict_proba(images))


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda stored: stored[:-9], "not a whole fedkanecoc model"),
        (lambda stored: stored[:-1000] + bytes(1000), "damaged"),
        (lambda stored: stored.replace(b'format\\": 2', b'format\\": 9'), "upgrade fedkanecoc"),
    ],
)
def test_a_cut_or_newer_file_is_refused(tmp_path, damage, message):
    (tmp_path / "model").write_bytes(damage(model_bytes(small_model())))
    with pytest.raises(RunError, match=message):
        load_model(tmp_path / "model")


def test_no_byte_of_a_file_can_change_unnoticed(tmp_path):
    model = small_model(bits=2, hidden=())
    stored = model_bytes(model)
    for place in range(0, len(stored), 13):
        damaged = bytearray(stored)
        damaged[place] ^= 1
        (tmp_path / "model").write_bytes(damaged)
        with pytest.raises(RunError):
            load_model(tmp_path / "model")


def test_what_is_no_batch_of_images_is_refused():
    images, _ = small_rows()
    with pytest.raises(RunError, match="takes images as rows x height x width"):
        small_model().predict_proba(images[0])
    with pytest.raises(RunError, match="should run from 0 to 255"):
        small_model().predict_proba(images / 255)


def test_a_model_is_built_on_given_tensors_under_both_released_names():
    model = small_model()
    for build in (Classifier.around, Classifier.from_state_dict):
        weight, *_ = build(model.spec, model.state_dict()).parameters()
        assert weight.data_ptr() == next(model.parameters()).data_ptr()
