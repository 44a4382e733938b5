"""Multi-label data, made of four BloodMNIST cells an image, beside scikit-learn's one-vs-rest.

python -m benchmarks.findings
"""

import tempfile

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from sklearn.preprocessing import StandardScaler

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.models.model import Model
from fedkanecoc.settings import Settings
from simulations.api import simulate

CLASSES = 8


def composed() -> dict[str, np.ndarray]:
    """A finding is that one of the four cells is of that class. Each cell is used once."""
    cells, arrays = load_dataset(Settings.parse({})), {}
    for name in ("train", "val", "test"):
        split = getattr(cells, name)
        fours = np.random.default_rng(0).permutation(len(split.labels) // 4 * 4).reshape(-1, 4)
        tiles = split.examples[fours].reshape(-1, 2, 2, 28, 28, 3)
        arrays[f"{name}_images"] = tiles.swapaxes(2, 3).reshape(-1, 56, 56, 3)
        arrays[f"{name}_labels"] = np.eye(CLASSES, dtype=int)[split.labels[fours]].max(axis=1)
    return arrays


def one_vs_rest(model: Model, arrays: dict[str, np.ndarray]) -> float:
    """On the model's own features of all rows, with the penalty chosen on validation."""
    x = {
        s: model.prepare(torch.tensor(arrays[f"{s}_images"])).numpy()
        for s in ("train", "val", "test")
    }
    scale = StandardScaler().fit(x["train"]).transform

    def auc(fit: OneVsRestClassifier, split: str) -> float:
        return roc_auc_score(arrays[f"{split}_labels"], fit.decision_function(scale(x[split])))

    fits = (
        OneVsRestClassifier(LogisticRegression(C=c, max_iter=500)).fit(
            scale(x["train"]), arrays["train_labels"]
        )
        for c in (0.03, 0.3, 3)
    )
    return auc(max(fits, key=lambda fit: auc(fit, "val")), "test")


if __name__ == "__main__":
    data = composed()
    with tempfile.TemporaryDirectory() as scratch:
        np.savez(path := f"{scratch}/cells.npz", **data)
        for seed in range(3):
            run = simulate(dataset=path, seed=seed, out=f"{scratch}/{seed}", quiet=True)
            print(
                f"Test AUC {run.result['test']['auc']:.4f}; one-vs-rest "
                f"{one_vs_rest(run.model, data):.4f}",
                flush=True,
            )
