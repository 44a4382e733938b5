"""What a run is to learn from: a simulation's study, or what is known of a deployment's data."""

import re
from dataclasses import dataclass, field, replace

from fedkanecoc.data.datasets import load_dataset
from fedkanecoc.data.names import SITE_WORDS, plain, words_of
from fedkanecoc.data.study import Study, load_study, with_categories_of
from fedkanecoc.data.tables.categories import merge_columns
from fedkanecoc.errors import RunError
from fedkanecoc.factory import stored_schema
from fedkanecoc.federation.base import Federation
from fedkanecoc.schema import Schema
from fedkanecoc.settings import Settings, describe
from simulations.reports.cautions import left_out_notes

_HELD_OUT = ("val", "test")
_ONLY_SIMULATED = (
    *("attackers", "feature-shift", "hold-out-site", "without-sites", "added-sites", "keep-sums"),
)


@dataclass(frozen=True)
class Inputs:
    schema: Schema
    client_names: list[str]
    study: Study | None = None  # a deployment's has only the server's own rows, if there are any
    left_out: dict[str, str] = field(default_factory=dict)  # columns, each with the reason

    def notes(self, settings: Settings) -> list[str]:
        """So that a misread file shows at once."""
        notes = left_out_notes(self.left_out)
        if self.study and settings.data not in ("digits", "medmnist"):
            notes.insert(0, self.study.dataset.in_words(with_counts=not settings.dp_epsilon))
        if self.study and self.study.clients and not settings.dp_epsilon:
            rows = len(self.study.dataset.train.labels)
            unused = rows - sum(len(site.train) for site in self.study.clients)
            if unused:
                notes.append(
                    f"The partition leaves {unused:,} of the {rows:,} training rows unused."
                )
        if (
            settings.data == "table"
            and settings.partition != "natural"
            and not settings.site_column
        ):
            notes += [
                f"The column {name} is an input. If it names the sites, say --site-column."
                for name in self.schema.columns
                if re.fullmatch(f"({SITE_WORDS})( name)?", words_of(name))
            ]
        return notes


def simulated_inputs(settings: Settings) -> Inputs:
    if settings.data == "nodes":
        raise RunError("dataset: nodes needs SuperNodes with data in their node config.")
    study = load_study(settings, stored_schema(settings))
    names = [site.name for site in study.clients]
    if settings.mode != "centralized" and len(names) != settings.training_clients:
        raise RunError(
            f"partition: it gives {len(names)} clients, not {settings.training_clients}."
        )
    return Inputs(study.dataset.schema, names, study, study.dataset.left_out)


def deployed_inputs(settings: Settings, federation: Federation) -> Inputs:
    from strategies.flower.federation import FlowerFederation
    from strategies.flower.schemas import describe_nodes, merge, site_names

    assert isinstance(federation, FlowerFederation)
    for name in _ONLY_SIMULATED:
        if settings.to_dict()[name] != describe(name)["default"]:
            raise RunError(f"{name}: it is only for simulated clients, and these are deployed.")

    stored, names = stored_schema(settings), list(map(str, range(federation.size)))
    if settings.data == "nodes":
        descriptions = describe_nodes(federation)
        schema, left_out, _ = merge(descriptions, settings.crop)
        return Inputs(stored or schema, site_names(descriptions), None, left_out)

    dataset = load_dataset(settings, stored, _HELD_OUT)
    left_out, is_new_table = dataset.left_out, dataset.schema.columns and not stored
    if is_new_table:
        dataset = with_categories_of(dataset.val.examples, dataset)
    if not settings.dp_epsilon and (is_new_table or settings.personal_method):
        descriptions = describe_nodes(federation)
        names = site_names(descriptions)
        if is_new_table:
            schema = _with_nodes_categories(dataset.schema, [each.schema for each in descriptions])
            dataset = replace(load_dataset(settings, schema, _HELD_OUT), left_out=left_out)
    return Inputs(dataset.schema, names, Study(dataset, []), left_out)


def _with_nodes_categories(own: Schema, of_nodes: list[Schema]) -> Schema:
    """The server's table decides the columns."""
    wanted = set(map(plain, own.columns))
    others = {name for schema in of_nodes for name in schema.columns if plain(name) not in wanted}
    return merge_columns([own, *of_nodes], left_out=others)
