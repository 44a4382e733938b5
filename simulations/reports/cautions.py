"""What a reader must know before quoting a score, in words."""

from collections.abc import Mapping, Sequence
from typing import Any

from simulations.reports.scores import format_score

_MANY_UNFAMILIAR = 0.05  # about 0.01 is usual
_SEEN = {
    "copies": "are copies of training rows",
    "training_patients": "are of patients who also have training rows",
}


def cautions(result: Mapping[str, Any], rows: str = "test rows") -> list[str]:
    """For a run's result, or for what `evaluate` finds."""
    lines = []
    for split, names in result.get("missing_classes", {}).items():
        if names:
            lines.append(
                f"The {split} rows have none of: {', '.join(names)}. So the scores that average "
                "over the classes could not be measured there."
            )
    if names := result.get("withheld_classes"):
        lines.append(f"The nodes had too few rows to train on: {', '.join(names)}.")
    if present := result.get("test_of_present_classes"):
        lines.append(f"Over the classes that have {rows}: {_headline(present)}.")
    for kind, words in _SEEN.items():
        if count := result.get(kind):
            rest = _headline(result.get(f"test_without_{kind}", {}))
            lines.append(f"{count:,} of the {rows} {words}. Without them: {rest}.")
    if plain := result.get("test_without_harmonising"):
        lines.append(f"Without harmonising the held-out site: {_headline(plain)}.")
    if (share := result.get("unfamiliar") or 0) > _MANY_UNFAMILIAR:
        lines.append(f"{share:.1%} of the scored rows are unlike the training rows.")
    if result.get("at_chance"):
        lines.append("The score is at chance: on these rows, guessing could well score as high.")
    return lines


def sweep_cautions(results: Sequence[Mapping[str, Any]]) -> list[str]:
    """In brief. Each run's report has its own in full."""
    lines = []
    if any(result["missing_classes"]["test"] for result in results):
        lines.append("A test split lacks a class, so its averages over classes are n/a.")
    for kind, words in _SEEN.items():
        if count := max(result.get(kind, 0) for result in results):
            lines.append(f"Up to {count:,} test rows {words}.")
    if count := sum(result["at_chance"] for result in results):
        lines.append(f"{count} of {len(results)} runs ended at chance.")
    return lines


def left_out_notes(left_out: Mapping[str, str]) -> list[str]:
    notes = [f"The column {name} is left out, because {why}." for name, why in left_out.items()]
    if any("number" in why for why in left_out.values()):
        notes.append("If such a number is a measurement after all, name it in --keep-columns.")
    return notes


def _headline(scores: Mapping[str, float | None]) -> str:
    balanced, plain = (format_score(scores.get(key)) for key in ("balanced_accuracy", "accuracy"))
    return f"balanced accuracy {balanced}, plain accuracy {plain}"
