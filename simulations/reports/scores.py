"""How scores are named and written, everywhere."""

from collections.abc import Mapping, Sequence
from typing import Any

from rich.filesize import decimal

SCORE_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Plain accuracy",
    "macro_precision": "Macro precision",
    "macro_f1": "Macro F1",
    "auc": "AUC",
}


def format_score(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.4f}"


def format_interval(interval: Sequence[float] | None) -> str:
    return "{:.3f} to {:.3f}".format(*interval) if interval else ""


def cost_of(result: Mapping[str, Any]) -> str:
    cost = f"Trained {result['parameters']:,} parameters in {result['train_seconds']:.1f} s"
    if result["bytes_up"]:
        cost += f"; {decimal(result['bytes_up'])} up, {decimal(result['bytes_down'])} down"
    if result.get("secure_aggregation"):
        cost += ", under masks"
    if privacy := result.get("privacy"):
        cost += f"; privacy spent: epsilon {privacy['epsilon']:.3f} at delta {privacy['delta']:g}"
        sharers = privacy.get("noise_sharers", 1)
        cost += f", with the noise shared among {sharers}" if sharers > 1 else ", with local noise"
    return f"{cost}."


def start_of(result: Mapping[str, Any]) -> str:
    """Empty unless the steps began at a closed form."""
    if not (start := result.get("start")):
        return ""
    key = "accuracy" if start["test"]["balanced_accuracy"] is None else "balanced_accuracy"
    validation, test = (format_score(start[split][key]) for split in ("validation", "test"))
    return (
        f"Before any step, the closed form had a {SCORE_NAMES[key].lower()} of {validation} on "
        f"validation and {test} on test."
    )
