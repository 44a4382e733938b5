import numpy as np
from PIL import Image
from sklearn.metrics import accuracy_score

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
        for images in (data["val_images"][rows], photos)
    )
    assert fresh > stored - 0.02
    for side in (256, 720):
        resized = [Image.open(path).resize((side, side)) for path in photos]
        said = model.predict_proba(resized).argmax(axis=1)
        assert accuracy_score(data["val_labels"][rows], said) > fresh - 0.03

    assert folder.result()["unfamiliar"] <= 0.02
    assert model.unfamiliar(np.load(real_file("pneumoniamnist.npz"))["val_images"]).all()
    logits = model.logits(data["val_images"])
    logits[:, [0, 5, 11]] *= -100
    assert accuracy_score(data["val_labels"], model.probabilities(logits).argmax(axis=1)) > 0.95


def test_the_default_recipe_on_breastmnist(tmp_path, real_file):
    data = {"dataset": "breastmnist", "data-dir": str(real_file("breastmnist.npz").parent)}
    assert simulate(tmp_path, DEFAULT | data).result()["validation"]["auc"] > 0.85
