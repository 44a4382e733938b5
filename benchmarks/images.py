"""Test scores on image sets, each beside the linear head on the same features.

python -m benchmarks.images OUT auc best dataset=breastmnist

The arguments are a folder for the runs, a score, a preset or `default`, and settings. Finished runs
are kept, so the same command goes on after an interruption.
"""

import sys
from pathlib import Path

import numpy as np

from simulations.api import Run, simulate

HEADS = {"KAN": {}, "linear head": {"kan": "linear", "head": "softmax"}}
SEEDS = range(3)


def finished(out: Path, preset: str | None = None, **settings: object) -> Run:
    return (
        Run(out)
        if (out / "result.json").exists()
        else simulate(preset, out=out, quiet=True, **settings)
    )


def spread(values: list[float]) -> str:
    return f"{np.mean(values):.4f} ± {np.std(values, ddof=1):.4f}"


if __name__ == "__main__":
    out, score, preset, *pairs = sys.argv[1:]
    source, settings = None if preset == "default" else preset, dict(p.split("=", 1) for p in pairs)
    for name, head in HEADS.items():
        runs = [
            finished(Path(out, f"{name}-{seed}"), source, seed=seed, **settings, **head)
            for seed in SEEDS
        ]
        scores = {
            split: spread([run.result[split][score] for run in runs])
            for split in ("validation", "test")
        }
        print(name, scores, flush=True)
