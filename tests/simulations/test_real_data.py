import numpy as np
from sklearn.metrics import accuracy_score

from fedkanecoc.data.unlabelled import read_inputs
from fedkanecoc.models.files import load_model
from tests.helpers import simulate

DEFAULT = {"feature-count": 640, "clients": 10, "rounds": 10}


def test_the_default_recipe_on_bloodmnist_and_on_its_photographs(tmp_path, real_file):
    file, photos = real_file("bloodmnist.npz"), sorted(real_file("blood-photos-val").glob("*/*"))
    folder = simulate(tmp_path, DEFAULT | {"dataset": "bloodmnist", "data-dir": str(file.parent)})
    assert folder.result()["validation"]["balanced_accuracy"] > 0.955

    model, data = load_model(tmp_path / "model.safetensors"), np.load(file)
    rows = [int(path.stem[-4:]) for path in photos]
    stored, fresh = (
        accuracy_score(data["val_labels"][rows], model.predict_proba(images).argmax(axis=1))
        for images in (
            data["val_images"][rows],
            read_inputs(photos, model.spec)[1],
        )
    )
    assert fresh > stored - 0.02


def test_the_default_recipe_on_breastmnist(tmp_path, real_file):
    data = {"dataset": "breastmnist", "data-dir": str(real_file("breastmnist.npz").parent)}
    assert simulate(tmp_path, DEFAULT | data).result()["validation"]["auc"] > 0.85
