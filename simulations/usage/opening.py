"""Finding the model, and the data, that a command's arguments stand for."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedkanecoc.data.datasets import load_dataset, load_held_out
from fedkanecoc.data.splits import Split
from fedkanecoc.errors import RunError
from fedkanecoc.models.classifier import Classifier
from fedkanecoc.models.files import load_model
from fedkanecoc.settings import Settings
from simulations.run_folder import MODEL, RunFolder


def open_model(path: Path) -> Classifier:
    """From a run folder, or from a model file."""
    if not path.exists():
        raise RunError(f"There is no {path}.")
    if path.is_dir() and not (path / MODEL).exists():
        if own := sorted(path.glob("model-*.safetensors")):
            raise RunError(f"{path} has a model per client. Name one, such as {own[0]}.")
        raise RunError(f"{path} has no {MODEL}, so it is not the folder of a finished run.")
    return load_model(path / MODEL if path.is_dir() else path)


def open_rows(
    path: Path, model: Classifier, flags: Mapping[str, Any], split: str | None
) -> tuple[str, Split]:
    """What the rows are, in words, and the rows. `flags` are data settings; without a `dataset`
    among them, it is that of the run whose folder is or holds `path`."""
    folder = RunFolder(path if path.is_dir() else path.parent)
    given = Settings.parse(flags)
    stored = folder.settings() if folder.finished else None
    if stored and ("dataset" not in flags or given.dataset == stored.dataset):
        settings = Settings.parse(stored.to_dict() | dict(flags))
        if settings.split_seed != stored.split_seed:
            raise RunError("split-seed: another would mix the run's training rows into the test.")
        if settings.data in ("folder", "table", "npz") and not Path(settings.dataset).exists():
            raise RunError(f"The run's data is no longer at {settings.dataset}. Use --dataset.")
        dataset = load_dataset(settings, model.spec)
        if dataset.sha256 != folder.result()["data_sha256"]:
            raise RunError(
                f"{settings.dataset} has changed since the run, so its splits are not the run's."
            )
    elif "dataset" not in flags:
        raise RunError("A model file has no data of its own. Name some with --dataset.")
    elif split or given.data == "digits":
        settings, dataset = given, load_dataset(given, model.spec)
    else:
        split, rows = load_held_out(given, model.spec)
        return _words(split, rows, given), rows
    rows = getattr(dataset, split or "test")
    return _words(split or "test", rows, settings), rows


def _words(split: str, rows: Split, settings: Settings) -> str:
    count, name = f"{len(rows.labels):,}", settings.data_name
    return (
        f"all {count} rows of {name}" if split == "all" else f"the {count} {split} rows of {name}"
    )
