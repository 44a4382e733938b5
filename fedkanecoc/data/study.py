"""A simulation's rows as its sites hold them: dealt, added to, shifted, left out or held out."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fedkanecoc.catalogue import schema_for
from fedkanecoc.data.datasets import Dataset, load_dataset
from fedkanecoc.data.lists import with_image_column
from fedkanecoc.data.names import plain
from fedkanecoc.data.partition import make_shards
from fedkanecoc.data.sites import Site, deal
from fedkanecoc.data.splits import SPLITS, Split, join
from fedkanecoc.data.tables.categories import as_seen_in, recoded
from fedkanecoc.errors import RunError
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings
from fedkanecoc.settings.fields import DRAWN_PARTITIONS


@dataclass(frozen=True)
class Study:
    dataset: Dataset
    sites: Sequence[Site]  # as `deal` gives them

    @property
    def clients(self) -> list[Site]:
        return [site for site in self.sites if len(site.train)]

    def test_rows_by_site(self) -> dict[str, np.ndarray]:
        return {site.name: site.test for site in self.sites if len(site.test)}


def load_study(settings: Settings, like: Schema | None = None) -> Study:
    """With `like`, for a stored model of that schema."""
    dataset = _load_base(settings, like)
    study = Study(dataset, deal(dataset, settings))
    first_number = max(len(study.sites), 1)
    if settings.dropped_sites:
        study = _without(study, settings.dropped_sites)
    for number, (name, path) in enumerate(settings.data_by_added_site.items(), first_number):
        study = _with_site(study, name, number, path, settings)
    if settings.feature_shift and not dataset.schema.columns:
        study = _shifted(study, settings.feature_shift, settings.seed)
    if settings.hold_out_site:
        study = _without(study, [], settings.hold_out_site)
    if dataset.site_names and settings.partition == "natural":
        names = tuple(site.name for site in study.clients)
        study = replace(study, dataset=replace(study.dataset, site_names=names))
    if like or not dataset.schema.columns:
        return study

    # In a private run even the name of a category must not come from a client.
    train, clients = study.dataset.train, study.clients
    rows = np.concatenate([site.train for site in clients]) if clients else slice(None)
    known = study.dataset.val.examples if settings.dp_epsilon else train.examples[rows]
    return replace(study, dataset=with_categories_of(known, study.dataset))


def with_categories_of(rows: np.ndarray, dataset: Dataset) -> Dataset:
    """A table as a model sees it that knows the categories and the gaps of these rows alone."""
    schema, splits = as_seen_in(rows, dataset.schema), _splits(dataset)
    if any(column.categories for column in dataset.schema.types):
        for name, split in splits.items():
            splits[name] = replace(split, examples=recoded(split.examples, dataset.schema, schema))
    return _with_splits(replace(dataset, schema=schema), splits)


def count_clients(settings: Settings, like: Schema | None = None) -> Settings:
    """With `clients` set to the number that the sites, or the user's own partition, make."""
    if settings.partition in DRAWN_PARTITIONS or settings.why_unused("partition"):
        return settings
    shards = make_shards(_load_base(settings, like).train, settings)
    return settings.model_copy(update={"clients": len(shards)})


def find_site(name: str, names: Sequence[str], setting: str) -> str:
    """Its name as the data spells it."""
    for known in names:
        if plain(known) == plain(name):
            return known
    shown = ", ".join(names[:50]) or "none"
    raise RunError(f"{setting}: there is no site or client {name!r}. They are: {shown}.")


def _load_base(settings: Settings, like: Schema | None) -> Dataset:
    """Only the closed form can add a class to a stored model."""
    return load_dataset(
        settings, like, may_add_classes=bool(like) and settings.strategy == "oneshot"
    )


def _with_site(study: Study, name: str, number: int, path: str, settings: Settings) -> Study:
    if plain(name) in (plain(site.name) for site in study.sites):
        raise RunError(f"added-sites: there already is a site {name!r}.")
    dataset, own = (
        study.dataset,
        {"dataset": path, "site_column": "", "layout": "auto", "image_column": ""},
    )
    like = schema_for(Path(path), dataset.schema.at_site(name))
    added = load_dataset(
        with_image_column(settings.model_copy(update=own)), like, may_add_classes=True
    )

    before, after = _splits(dataset), _splits(added)
    rows = (len(before[s].labels) + np.arange(len(after[s].labels)) for s in SPLITS)
    others = study.sites or [Site("0", 0, *(np.arange(len(before[s].labels)) for s in SPLITS))]
    sites = [*others, Site(name, number, *rows)]
    schema = replace(dataset.schema, class_names=added.schema.class_names)
    splits = {s: join([replace(before[s], sites=None), after[s]]) for s in SPLITS}
    return Study(_with_splits(replace(dataset, schema=schema), splits), sites)


def _shifted(study: Study, strength: float, seed: int) -> Study:
    from fedkanecoc.data.distortions import shifted

    if study.dataset.schema.is_volume:
        raise RunError("feature-shift: it is for 2D images.")
    splits = _splits(study.dataset)
    for name, split in splits.items():
        owners = np.zeros(len(split.labels), int)
        for site in study.sites:
            owners[getattr(site, name)] = site.number
        splits[name] = replace(split, examples=shifted(split.examples, owners, strength, seed))
    return replace(study, dataset=_with_splits(study.dataset, splits))


def _without(study: Study, dropped: Sequence[str], held_out: str = "") -> Study:
    """The rows of a held-out site, from all splits, become the test split."""
    names, before = [site.name for site in study.clients], _splits(study.dataset)
    absent = [find_site(name, names, "without-sites") for name in dropped]
    absent += [find_site(held_out, names, "hold-out-site")] if held_out else []
    if len(set(absent)) < len(absent):
        raise RunError("without-sites: a site is named twice.")

    sites, splits = [site for site in study.sites if site.name not in absent], {}
    for name, split in before.items():
        kept = np.sort(np.concatenate([np.arange(0), *(getattr(site, name) for site in sites)]))
        if not len(kept) and not (held_out and name == "test"):
            raise RunError(f"Without {', '.join(absent)}, no site has {name} rows.")
        splits[name] = split.take(kept)
        sites = [s._replace(**{name: kept.searchsorted(getattr(s, name))}) for s in sites]

    if held_out:
        [unseen] = (site for site in study.sites if site.name == absent[-1])
        parts = [replace(s, sites=None).take(getattr(unseen, n)) for n, s in before.items()]
        splits["test"], none = join(parts), np.arange(0)
        sites = [site._replace(test=none) for site in sites]
        sites.append(
            unseen._replace(train=none, val=none, test=np.arange(len(splits["test"].labels)))
        )
    return Study(_with_splits(study.dataset, splits), sites)


def _splits(dataset: Dataset) -> dict[str, Split]:
    return {name: getattr(dataset, name) for name in SPLITS}


def _with_splits(dataset: Dataset, splits: dict[str, Split]) -> Dataset:
    return replace(dataset, train=splits["train"], val=splits["val"], test=splits["test"])
