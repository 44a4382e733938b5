"""The four hospitals' heart table, beside scikit-learn on the pooled rows of the same splits.

python -m benchmarks.heart hospitals.csv
"""

import sys
import tempfile

import numpy as np
import pandas as pd
from sklearn.compose import make_column_selector, make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from fedkanecoc.data.datasets import load_dataset
from simulations.api import simulate
from simulations.run_folder import RunFolder

SPLITS = 10
BASELINES = {
    "logistic regression": [
        LogisticRegression(C=c, max_iter=2000) for c in (0.01, 0.03, 0.1, 0.3, 1)
    ],
    "gradient boosting": [
        HistGradientBoostingClassifier(learning_rate=rate, max_depth=depth, random_state=0)
        for rate in (0.02, 0.05, 0.1)
        for depth in (1, 2, 4)
    ],
}


def baselines(table: pd.DataFrame, rows: dict[str, np.ndarray]) -> dict[str, float]:
    """Each one's settings are chosen on the validation rows."""
    labels, inputs = table["num"], table.drop(columns=["id", "dataset", "num"])
    encoded = make_column_transformer(
        (
            make_pipeline(SimpleImputer(add_indicator=True), StandardScaler()),
            make_column_selector(dtype_include="number"),
        ),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    encoded = encoded.fit(inputs.iloc[rows["train"]]).transform(inputs)

    def auc(model, split: str) -> float:
        said = model.predict_proba(encoded[rows[split]])
        said = said[:, 1] if said.shape[1] == 2 else said
        return roc_auc_score(labels[rows[split]], said, multi_class="ovr")

    found = {}
    for name, models in BASELINES.items():
        fitted = (model.fit(encoded[rows["train"]], labels[rows["train"]]) for model in models)
        found[name] = auc(max(fitted, key=lambda model: auc(model, "val")), "test")
    return found


def compare(table: pd.DataFrame) -> pd.DataFrame:
    scores = []
    with tempfile.TemporaryDirectory() as scratch:
        table.to_csv(path := f"{scratch}/heart.csv", index=False)
        columns = {"dataset": path, "label_column": "num", "site_column": "dataset"}
        for split in range(SPLITS):
            run = simulate(out=f"{scratch}/{split}", quiet=True, split_seed=split, **columns)
            data = load_dataset(RunFolder(run.path).settings())
            rows = {name: getattr(data, name).positions for name in ("train", "val", "test")}
            scores.append({"federated": run.result["test"]["auc"], **baselines(table, rows)})
    return pd.DataFrame(scores).agg(["mean", "std"]).round(3)


if __name__ == "__main__":
    hospitals = pd.read_csv(sys.argv[1])
    print("Test AUC, five grades", compare(hospitals), sep="\n")
    print("Any disease", compare(hospitals.assign(num=hospitals["num"].clip(0, 1))), sep="\n")
