"""`python -m benchmarks.rounds`: whether the default rounds ever end below their closed form.

Each of a seeded grid of tables and image sets gets its own number of rounds, clients and
participation. `--tune` draws other sets, and looks only at their validation splits.
"""

import argparse
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from scipy.ndimage import gaussian_filter
from sklearn.datasets import load_digits

from simulations.api import simulate
from simulations.run_folder import RunFolder

HELD_OUT = 1500  # rows of each of the validation and test splits
ALLOWED_LOSS = 0.01


def write_table(folder: Path, rng: np.random.Generator) -> dict[str, Any]:
    columns, classes = rng.choice([1, 2, 5, 10, 20, 50]), rng.choice([2, 2, 3, 5, 10, 30, 100])
    rows = max(rng.choice([100, 400, 1500, 6000]), 10 * classes)
    shares = rng.dirichlet(np.full(classes, rng.choice([3, 100])))
    labels = np.concatenate([_labels(n, shares, rng) for n in (rows, HELD_OUT, HELD_OUT)])
    centres = rng.normal(size=(2, classes, columns)) * rng.choice([1, 2, 5]) / np.sqrt(columns)
    clusters = rng.integers(rng.choice([1, 1, 2]), size=len(labels))
    values = centres[clusters, labels] + rng.normal(size=(len(labels), columns))
    values += rng.choice([0, 0, 1, 4]) * rng.normal(size=(len(labels), 1))  # correlates them
    values = [values, values, np.exp(values), values.round()][rng.integers(4)]
    splits = np.repeat(["train", "val", "test"], [rows, HELD_OUT, HELD_OUT])
    table = pd.DataFrame(values).add_prefix("x").assign(label=labels, split=splits)
    table.to_csv(folder / "table.csv", index=False, float_format="%.5g")
    return {"dataset": folder / "table.csv"}


def write_images(folder: Path, rng: np.random.Generator) -> dict[str, Any]:
    """Noisy digits, or blurred patterns."""
    if rng.random() < 0.4:
        digits = load_digits()
        patterns, kinds, classes = digits.images[..., None] / 4 - 2, digits.target, 10
    else:
        classes, channels = rng.choice([2, 4, 12]), rng.choice([1, 3])
        patterns = gaussian_filter(rng.normal(size=(2 * classes, 12, 12, channels)), (0, 1, 1, 0))
        kinds = np.arange(2 * classes) % classes
    arrays, noise = {}, rng.choice([0.5, 1, 2])
    for split, rows in {
        "train": rng.choice([150, 600, 3000]),
        "val": HELD_OUT,
        "test": HELD_OUT,
    }.items():
        chosen = np.r_[:classes, rng.integers(len(patterns), size=rows - classes)]
        images = patterns[chosen] + noise * rng.normal(size=(rows, *patterns.shape[1:]))
        arrays[f"{split}_images"] = (128 + 25 * images).clip(0, 255).astype(np.uint8)
        arrays[f"{split}_labels"] = kinds[chosen]
    np.savez(folder / "images.npz", **arrays)
    features = rng.choice(["filters", "filters", "pixels"])
    return {"dataset": folder / "images.npz", "features": str(features), "feature_count": 200}


def _labels(rows: int, shares: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """With every class."""
    return np.r_[: len(shares), rng.choice(len(shares), rows - len(shares), p=shares)]


def measure(number: int, seeds: int, split: str, **settings: Any) -> dict[str, Any]:
    rng = np.random.default_rng([number, split == "test"])
    with tempfile.TemporaryDirectory() as scratch:
        data = (write_images if number % 4 == 3 else write_table)(Path(scratch), rng)
        federation = {
            "rounds": int(rng.choice([1, 2, 5, 10, 20, 60])),
            "clients": int(rng.choice([3, 10, 10, 30])),
            "participation": float(rng.choice([0.1, 0.2, 0.5, 1, 1])),
        }
        values = data | federation | settings | {"workers": 1, "quiet": True}
        results = [
            simulate(out=Path(scratch, str(seed)), seed=seed, **values).result
            for seed in range(seeds)
        ]
        error = _sampling_error(np.array(RunFolder(Path(scratch, "0")).analysis()["confusion"]))
    start, end = (
        np.mean([scores[split]["balanced_accuracy"] for scores in each])
        for each in ([result["start"] for result in results], results)
    )
    scores = {"start": start, "end": end, "gain": end - start, "sampling error": error}
    return {"set": number, **federation, **scores}


def _sampling_error(confusion: np.ndarray) -> float:
    """The standard error of a balanced test accuracy. A rare class makes it large."""
    rows = confusion.sum(axis=1)
    recalls = confusion.diagonal() / rows
    return float(np.sqrt(np.sum(recalls * (1 - recalls) / rows)) / len(rows))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sets", type=int, default=240)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--tune", action="store_true")
    options = parser.parse_args()
    split = "validation" if options.tune else "test"
    jobs = (delayed(measure)(number, options.seeds, split) for number in range(options.sets))
    grid = pd.DataFrame(Parallel(n_jobs=-1)(jobs)).sort_values("gain")
    print(grid.head(5).to_string(index=False))
    losses = -grid["gain"]
    print(
        f"Balanced {split} accuracy, end minus start: mean {grid['gain'].mean():+.4f}, "
        f"from {grid['gain'].min():+.4f} to {grid['gain'].max():+.4f}; "
        f"{(losses > ALLOWED_LOSS).sum()} of {len(grid)} sets lose more than {ALLOWED_LOSS}, and "
        f"{(losses > grid['sampling error'].clip(ALLOWED_LOSS)).sum()} of those more than their "
        "sampling error."
    )
