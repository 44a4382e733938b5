import numpy as np
from PIL import Image
from sklearn.metrics import accuracy_score

from fedkanecoc.models.files import load_model
from tests.helpers import simulate

DEFAULT = {"feature-count": 640, "clients": 10, "rounds": 10}


def as_bloodmnist_without_jpeg(path):
    photo = Image.open(path)
    left, top = (photo.width - 200) // 2, (photo.height - 200) // 2
    return np.array(photo.crop((left, top, left + 200, top + 200)).resize((28, 28), Image.BILINEAR))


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
            np.stack(list(map(as_bloodmnist_without_jpeg, photos))),
        )
    )
    assert fresh > stored - 0.02


def test_the_default_recipe_on_breastmnist(tmp_path, real_file):
    data = {"dataset": "breastmnist", "data-dir": str(real_file("breastmnist.npz").parent)}
    assert simulate(tmp_path, DEFAULT | data).result()["validation"]["auc"] > 0.85
