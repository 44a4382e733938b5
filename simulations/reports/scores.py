"""How scores are named and written, everywhere."""

SCORE_NAMES = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Plain accuracy",
    "macro_precision": "Macro precision",
    "macro_f1": "Macro F1",
    "auc": "AUC",
}


def format_score(score: float | None) -> str:
    return "n/a" if score is None else f"{score:.4f}"
