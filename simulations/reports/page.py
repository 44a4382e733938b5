"""`report.html`: one page that needs no other file and no network."""

from collections.abc import Mapping
from typing import Any

from jinja2 import StrictUndefined, Template

from fedkanecoc.settings import Settings
from simulations.reports.run_template import RUN_TEMPLATE
from simulations.reports.scores import SCORE_NAMES, format_score
from simulations.run_folder import RunFolder

_CLIENTS_SHOWN = 50


def run_page(folder: RunFolder, settings: Settings, result: Mapping[str, Any]) -> str:
    history, shards = folder.read_rows("metrics.csv"), folder.read_rows("partition.csv")
    return Template(RUN_TEMPLATE, autoescape=True, undefined=StrictUndefined).render(
        settings={k: v for k, v in settings.to_dict().items() if not settings.why_unused(k)},
        result=result,
        scores={name: format_score(result["test"][key]) for key, name in SCORE_NAMES.items()},
        unit=next(iter(history[0])),
        curve=[float(row["balanced_accuracy"]) for row in history],
        classes=list(shards[0])[1:],
        counts=[[int(count) for count in row.values()][1:] for row in shards[:_CLIENTS_SHOWN]],
        clients=len(shards),
    )
