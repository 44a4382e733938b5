"""Made-up tables."""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import balanced_accuracy_score

from fedkanecoc.data.datasets import load_dataset
from tests.helpers import rng


def write_table(path, values, labels, **columns):
    table = pd.DataFrame(values).add_prefix("x").assign(label=labels, **columns)
    table.to_csv(path, index=False)
    return {"dataset": str(path)}


def blobs(rows=300, columns=4, classes=2, distance=1.5):
    labels = np.arange(rows) % classes
    centres = rng(1).normal(size=(classes, columns)) * distance
    return centres[labels] + rng(2).normal(size=(rows, columns)), labels


def wild_table(kind, rows):
    """The label follows the first column, which has a long tail, a code or one wild cell."""
    z = rng().normal(size=(rows, 3))
    labels = (z[:, 0] + 0.4 * rng(1).normal(size=rows) > 0).astype(int)
    values = np.exp(3 * z) if kind == "log-normal" else (1.2 + 0.2 * z).round(2)
    if kind == "code":
        values[rng(2).random(rows) < 0.05, 0] = 999
    if kind == "cell":
        values[:: rows // 4, 0] = 1e9
    return values, labels


def boosting_score(folder):
    """Of gradient boosting, on a run's own splits."""
    data = load_dataset(folder.settings())
    boosting = HistGradientBoostingClassifier(random_state=0)
    boosting.fit(data.train.examples, data.train.labels)
    return balanced_accuracy_score(data.test.labels, boosting.predict(data.test.examples))
