"""A sweep's scores on each site's own test rows."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from fedkanecoc.inspection.site_scores import score_rows, summarise
from simulations.predictions import PROBABILITY
from simulations.sweeps.summary import Finished, Summary

MEAN, WORST = "(mean)", "(worst)"


def site_scores(summary: Summary) -> pd.DataFrame:
    """A row for each place, `models`, `site` and `metric`, with the `mean` and `sd` over the seeds.
    Simulated clients are others under each seed, so only their mean and the worst are given."""
    runs = [(place, run) for place, own in summary.by_place.items() for run in own]
    federated = {r.cell.place_but_mode: r for _, r in runs if r.cell.settings.mode == "federated"}
    rows = []
    for place, run in runs:
        result, twin = run.result, federated.get(run.cell.place_but_mode)
        if summary.has_gaps and twin and "test_by_site" in twin.result.keys() - result.keys():
            result = _on_the_sites_of(twin, run)
        labels = dict(zip(summary.axes, place, strict=True))
        rows += [labels | row for row in _rows(run, result)]

    keys = [*summary.axes, "models", "site", "metric"]
    frame = pd.DataFrame(rows, columns=[*keys, "score"]).astype({"score": float})
    return frame.groupby(keys, sort=False)["score"].agg(mean="mean", sd="std").reset_index()


def _rows(run: Finished, result: dict[str, Any]) -> Iterator[dict[str, Any]]:
    settings = run.cell.settings
    kinds = {
        "": "each site's own" if settings.mode == "local" else "shared",
        "_personal": "personal",
    }
    for ending, models in kinds.items():
        by_site = result.get(f"test_by_site{ending}", {})
        if len(by_site) > 1:
            named = by_site if settings.partition == "natural" else {}
            overall = {MEAN: f"test_site_mean{ending}", WORST: f"test_site_worst{ending}"}
            for site, scores in (named | {k: result[key] for k, key in overall.items()}).items():
                for metric, score in scores.items():
                    yield {"models": models, "site": site, "metric": metric, "score": score}


def _on_the_sites_of(twin: Finished, run: Finished) -> dict[str, Any]:
    """Centralized training has no clients, so it is scored on the shares of a federation's."""
    ours, theirs = (
        pd.read_csv(each.folder.path / "predictions.csv", dtype={"site": str}, na_filter=False)
        for each in (run, twin)
    )
    probabilities = ours[[name for name in ours if name.startswith(PROBABILITY)]].to_numpy()
    labels = ours["label"].to_numpy()
    by_site = theirs.groupby("site").indices.items()
    return summarise({s: score_rows(labels[r], probabilities[r], None) for s, r in by_site})[0]
