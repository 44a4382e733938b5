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


def clinic_table(rows=400, seed=0):
    """The label follows the ward, and whether the marker was measured at all."""
    draw = rng(seed)
    ward, is_measured = draw.choice(["Ärztehaus", "east", "Süd"], rows), draw.random(rows) < 0.7
    risk = 2.0 * (ward == "east") + 2.0 * ~is_measured + 0.3 * draw.normal(size=rows)
    days = pd.to_timedelta(draw.integers(20_000, size=rows), "D")
    return pd.DataFrame(
        {
            "age": draw.integers(20, 90, rows),
            "ward": ward,
            "marker": np.where(is_measured, draw.normal(5, 1, rows).round(2), np.nan),
            "smoker": draw.choice(["yes", "No", ""], rows),
            "born": (pd.Timestamp("1940-01-01") + days).strftime("%Y-%m-%d"),
            "story": [f"Seen {n} times, and well" for n in draw.permutation(rows)],
            "unused": "",
            "label": np.where(risk > 1, "ill", "well"),
        }
    )
