"""Choosing the labelled rows to judge a model on. None that it trained on passes for a test row."""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from fedkanecoc.catalogue import schema_for
from fedkanecoc.data.copies import number_copies
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.groups import rows_by_owner
from fedkanecoc.data.images import framings
from fedkanecoc.data.lists import with_image_column
from fedkanecoc.data.names import distinct, numbered
from fedkanecoc.data.sources import is_at_hand, locate, naming, read_source
from fedkanecoc.data.splits import SPLITS, Split, join
from fedkanecoc.data.study import find_site, load_study
from fedkanecoc.errors import RunError
from fedkanecoc.models.spec import ModelSpec
from fedkanecoc.settings import Settings
from fedkanecoc.storage import file_sha256
from simulations.run_folder import RunFolder
from simulations.spreadsheet import as_text

_UNCHECKED = (
    "The training rows are not at hand, so it was not checked whether these are among them."
)


@dataclass(frozen=True)
class Selection:
    words: str  # what the rows are
    framings: np.ndarray
    labels: np.ndarray
    patients: np.ndarray | None
    seen: Mapping[str, np.ndarray] = field(default_factory=dict)  # as `Dataset.seen_in_training`
    left_out: int = 0  # rows that the run has used
    notes: tuple[str, ...] = ()
    rows_by_site: Mapping[str, np.ndarray] = field(default_factory=dict)
    harmonise: bool = False  # whether the run did, on these rows

    def of_site(self, site: str) -> "Selection":
        site = find_site(site, list(self.rows_by_site), "site")
        rows = self.rows_by_site[site]
        return replace(
            self,
            words=f"the {len(rows):,} of {site} among {self.words}",
            framings=self.framings[rows],
            labels=self.labels[rows],
            patients=None if self.patients is None else self.patients[rows],
            seen={kind: marks[rows] for kind, marks in self.seen.items()},
            rows_by_site={},
        )


def select_rows(
    run: RunFolder | None, spec: ModelSpec, flags: Mapping[str, Any], split: str | None
) -> Selection:
    """`flags` are data settings. Without a `dataset` among them, it is the run's."""
    given = Settings.parse(flags)
    if not spec.columns:
        given = with_image_column(given)
    if run and ("dataset" not in flags or _is_the_runs(run, spec, flags)):
        settings = run.settings(flags)
        if settings.data == "python" and "dataset" not in flags:
            raise RunError(
                f"The run's data came from {settings.data_name}, and a stored run never runs code "
                "by itself. Name the data with --dataset."
            )
        chosen = _own_split(_own_dataset(run, spec, settings), split or "test", settings)
        by_site = _test_rows_by_site(run) if split in (None, "test") else {}
        return replace(chosen, rows_by_site=by_site or chosen.rows_by_site)
    if "dataset" not in flags:
        raise RunError("A model file has no data of its own. Name some with --dataset.")
    if given.data == "digits" and spec.split_seed is not None:
        settings = given.model_copy(update={"split_seed": spec.split_seed})
        return _own_split(load_dataset(settings, spec), split or "test", settings)
    return _other_data(given, spec, split, _dataset_if_at_hand(run, spec) if run else None)


def _is_the_runs(run: RunFolder, spec: ModelSpec, flags: Mapping[str, Any]) -> bool:
    """Whether the flags name the run's own data, which may have moved."""
    stored, named = run.settings(), Settings.parse(flags)
    if named.dataset == stored.dataset:
        return True
    if Path(named.dataset).is_file():
        return file_sha256(Path(named.dataset)) == run.result()["data_sha256"]
    if Path(named.dataset).is_dir() and not is_at_hand(stored):
        with suppress(RunError):
            return bool(_own_dataset(run, spec, run.settings(flags)))
    return False


def _own_dataset(run: RunFolder, spec: ModelSpec, settings: Settings) -> Dataset:
    stored, result = run.settings(), run.result()
    for name in ("split-seed", "label-column", "group-column"):
        if settings.to_dict()[name] != stored.to_dict()[name]:
            raise RunError(f"{name}: another would mix the run's training rows into the test.")
    if settings.data in ("folder", "list", "table", "npz") and not is_at_hand(settings):
        raise RunError(f"The run's data is no longer at {settings.dataset}. Use --dataset.")
    if not _sites_change_the_rows(settings):
        dataset = load_dataset(settings, spec, SPLITS[1:] if result.get("deployed") else SPLITS)
    elif settings.partition_kind == "python":
        raise RunError("The run's rows follow from its partition, and a stored run runs no code.")
    else:
        dataset = load_study(settings, spec).dataset
    if dataset.sha256 != result["data_sha256"]:
        raise RunError(
            f"{settings.dataset} has changed since the run, so its splits are not the run's."
        )
    return dataset


def _sites_change_the_rows(settings: Settings) -> bool:
    changes = settings.feature_shift, settings.hold_out_site, settings.without_sites
    return any(changes) or bool(settings.added_sites)


def _dataset_if_at_hand(run: RunFolder, spec: ModelSpec) -> Dataset | None:
    if is_at_hand(run.settings()) and not run.result().get("deployed"):
        with suppress(RunError):
            return _own_dataset(run, spec, run.settings())
    return None


def _own_split(dataset: Dataset, split: str, settings: Settings) -> Selection:
    rows: Split = getattr(dataset, split)
    if not len(rows.labels):
        raise RunError("split: the training rows of a deployed run are on its nodes.")
    words = f"the {len(rows.labels):,} {split} rows of {settings.data_name}"
    seen = dataset.seen_in_training if split == "test" else {}
    is_held_out = split == "test" and rows.examples.ndim > 2 and settings.hold_out_site
    return Selection(
        words,
        rows.examples[:, None],
        rows.labels,
        rows.patients,
        seen,
        rows_by_site={} if split == "train" else _rows_by_site(rows),
        harmonise=bool(is_held_out and settings.harmonise),
    )


def _test_rows_by_site(run: RunFolder) -> dict[str, np.ndarray]:
    """As the run dealt them, which spares running its partition again."""
    header, *lines = run.read_rows("predictions.csv") or [[]]
    if "site" not in header:
        return {}
    rows: dict[str, set[int]] = defaultdict(set)
    for line in lines:
        rows[line[header.index("site")]].add(int(line[0]))
    return {
        site: np.array(sorted(rows[as_text(site)])) for site in run.result().get("test_by_site", {})
    }


def _rows_by_site(rows: Split) -> dict[str, np.ndarray]:
    if rows.sites is None:
        return {}
    names = distinct(rows.sites)
    return dict(zip(names, rows_by_owner(numbered(rows.sites, names)), strict=True))


def _other_data(
    settings: Settings, spec: ModelSpec, split: str | None, own: Dataset | None
) -> Selection:
    """No split is drawn. Data without the one asked for gives the rows that the run had in it."""
    name, path = settings.data_name, locate(settings) or Path(settings.dataset)
    with naming(path):
        parts = read_source(settings, spec).splits
        is_given = (split or "test") in parts and (len(parts) > 1 or "train" not in parts)
        rows = parts[split or "test"] if is_given else join(list(parts.values()))
        framed = (
            rows.examples[:, None]
            if spec.columns
            else framings(rows.examples, schema_for(path, spec), rows.sites)
        )
    where = f"the {split or 'test'} split of {name}" if is_given else name
    if is_given and split in ("train", "val"):
        return Selection(f"the {len(framed):,} rows of {where}", framed, rows.labels, rows.patients)
    if not own:
        if split and not is_given:
            raise RunError(
                f"split: {name} has no {split} split, and without the run's own data it cannot "
                "be told which rows the model trained on. Leave --split out to score all rows."
            )
        words = f"all {len(framed):,} rows of {where}"
        by_site = _rows_by_site(rows)
        return Selection(words, framed, rows.labels, rows.patients, {}, 0, (_UNCHECKED,), by_site)

    used = _used_by_run(framed, rows.patients, own)
    chosen = used[split] if split in ("train", "val") else ~(used["train"] | used["val"])
    count, left_out = int(chosen.sum()), int((~chosen).sum())
    if not count:
        raise RunError(
            f"split: no row of {name} was in the run's {split} split."
            if split in ("train", "val")
            else f"The run has used all rows of {where}. To score them anyway, use --split train."
        )
    kept = framed[chosen], rows.labels[chosen], rows.take(chosen).patients
    if split in ("train", "val"):
        return Selection(
            f"the {count:,} rows of {name} that were in the run's {split} split", *kept
        )
    seen, notes = {}, []
    if rows.patients is not None and own.train.patients is not None:
        # Counted and not left out, since two hospitals may both have a patient 7.
        seen["training_patients"] = np.isin(rows.patients[chosen], own.train.patients)
    if split and not is_given:
        notes.append(f"{name} has no test split, and none is drawn.")
    if left_out:
        notes.append(
            f"{left_out:,} rows are left out, as the run trained or was calibrated on them."
        )
        words = f"the {count:,} rows of {where} that are new to the model"
    else:
        words = f"all {count:,} rows of {where}"
    return Selection(words, *kept, seen, left_out, tuple(notes), _rows_by_site(rows.take(chosen)))


def _used_by_run(
    framed: np.ndarray, patients: np.ndarray | None, own: Dataset
) -> dict[str, np.ndarray]:
    """Which rows are in the run's `train` and `val` splits, or are of a patient with one there."""
    ways = (framed[:, way] for way in range(framed.shape[1]))
    *numbers, of_train, of_val = number_copies(*ways, own.train.examples, own.val.examples)
    used: dict[str, Any] = {}
    for split, known in {"train": of_train, "val": of_val}.items():
        used[split] = np.isin(numbers, known).any(axis=0)
        if patients is not None:
            used[split] = np.isin(patients, patients[used[split]])
    return used
