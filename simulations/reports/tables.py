"""A sweep's tables: all scores, a pivot of one score, and paired differences."""

from collections.abc import Sequence
from math import isnan
from pathlib import Path

import pandas as pd
from rich.filesize import decimal

from simulations.reports.scores import SCORE_NAMES, format_interval
from simulations.reports.typesetting import Bold, Table, as_latex, as_markdown
from simulations.spreadsheet import as_text
from simulations.sweeps.differences import paired_differences
from simulations.sweeps.sites import MEAN, WORST, site_scores
from simulations.sweeps.summary import Finished, Summary, recipe_of
from simulations.sweeps.validation import overall_scores

_SITES_SHOWN = 12


class Tables:
    """Where a sweep's runs have different recipes, each gets a number, and a note explains it."""

    def __init__(self, summary: Summary) -> None:
        self.summary, self.by_labels = summary, summary.by_labels()
        self.recipes = list(dict.fromkeys(map(recipe_of, self.by_labels.values())))
        self.notes = [f"Recipe {n}: {recipe}." for n, recipe in enumerate(self.recipes, 1)]
        if len(self.recipes) == 1:
            self.notes = [f"Recipe: {self.recipes[0]}."]
        self.paired = paired_differences(summary)
        self.by_site = site_scores(summary)
        self.averaged = overall_scores(summary) if summary.plan.averaged_axis else None

    def write(self, out: Path) -> None:
        summary = self.summary
        frames = {"cells": summary.runs, "summary": summary.scores, "differences": self.paired}
        if not self.by_site.empty:
            frames["sites"] = self.by_site
        if self.averaged is not None:
            frames["overall"] = self.averaged
        for name, frame in frames.items():
            frame.map(as_text).rename(columns=as_text).to_csv(out / f"{name}.csv", index=False)
        tables = {
            "summary": self.scores(),
            "pivot": self.pivot(),
            "differences": self.differences(),
            "sites": self.sites(),
            "overall": self.overall(),
        }
        for name, table in tables.items():
            if table:
                (out / f"{name}.md").write_text(as_markdown(table), encoding="utf-8")
                (out / f"{name}.tex").write_text(as_latex(table), encoding="utf-8")

    def scores(self, metrics: Sequence[str] = tuple(SCORE_NAMES)) -> Table:
        """A row per place."""
        summary, rows = self.summary, []
        for (*labels, parameters), group in summary.scores.groupby(
            [*summary.axes, "parameters"], sort=False
        ):
            of, runs = group.set_index("metric"), self.by_labels[tuple(labels)]
            row = {"Parameters": f"{parameters:,}", "Seeds": str(of["n"].max())}
            row |= {SCORE_NAMES[m]: _spread(of["mean"][m], of["sd"][m]) for m in metrics}
            if summary.has_gaps:
                gap = _spread(of["gap_mean"][summary.metric], of["gap_sd"][summary.metric], "+")
                is_baseline = runs[0].cell.settings.mode == "centralized"
                row[f"Gap in {SCORE_NAMES[summary.metric].lower()}"] = "" if is_baseline else gap
            row |= {"Up": _mean_bytes(runs, "bytes_up"), "Down": _mean_bytes(runs, "bytes_down")}
            row["Recipe"] = self._recipe_number(runs)
            rows.append((labels, row))
        shown = [name for name in rows[0][1] if any(row[name] for _, row in rows)]
        body = [[*labels, *(row[name] for name in shown)] for labels, row in rows]
        return Table(
            [[*summary.axes, *shown], *body], len(summary.axes), summary.caption, self.notes
        )

    def pivot(self) -> Table | None:
        """One score, with one axis across and the others down. None if there is only one axis."""
        summary, across = self.summary, across_axis(self.summary)
        if not across:
            return None
        seeds = len({cell.settings.seed for cell in summary.plan.cells})
        position, cells = summary.axes.index(across), {}
        for place, runs in summary.by_place.items():
            scores = pd.Series([run.result["test"][summary.metric] for run in runs], dtype=float)
            text, recipe = _spread(scores.mean(), scores.std()), self._recipe_number(runs)
            if scores.count() < seeds:  # the others failed, so the mean may flatter
                text += f", {scores.count()} of {seeds} seeds"
            key = (*place[:position], *place[position + 1 :]), place[position]
            cells[key] = scores.mean(), f"{text} ({recipe})" if recipe else text
        rows, columns = (list(dict.fromkeys(part)) for part in zip(*cells, strict=True))
        best = {c: pd.Series([cells[k][0] for k in cells if k[1] == c]).max() for c in columns}

        def shown(row: tuple[str, ...], column: str) -> str:
            mean, text = cells.get((row, column), (None, ""))
            return Bold(text) if mean == best[column] else text

        down = [axis for axis in summary.axes if axis != across]
        header = [*down, *(summary.plan.title({across: column}) for column in columns)]
        body = [[*row, *(shown(row, column) for column in columns)] for row in rows]
        caption = f"{SCORE_NAMES[summary.metric]}; the best of a column is bold. {summary.caption}"
        return Table([header, *body], len(down), caption, self.notes)

    def differences(self) -> Table | None:
        if self.paired.empty:
            return None
        summary, rows = self.summary, []
        for row in self.paired.to_dict("records"):
            interval = "" if isnan(row["low"]) else f"{row['low']:+.4f} to {row['high']:+.4f}"
            against = summary.plan.title({row["axis"]: row["baseline"]})
            labels = [row[axis] for axis in summary.axes]
            rows.append([*labels, against, f"{row['difference']:+.4f}", interval, str(row["n"])])
        header = [*summary.axes, "Against", "Difference", "95% interval", "Seeds"]
        caption = (
            f"Paired differences in {SCORE_NAMES[summary.metric].lower()}, seed by seed. The "
            "intervals cover the seeds, and not the choice of test rows or the number of "
            "comparisons."
        )
        return Table([header, *rows], len(summary.axes) + 1, caption, self.notes)

    def sites(self) -> Table | None:
        """A row for each place and kind of model, with the sites across."""
        summary = self.summary
        scores = self.by_site[self.by_site["metric"] == summary.metric]
        if scores.empty:
            return None
        names = [site for site in scores["site"].unique() if site not in (MEAN, WORST)]
        shown = {site: site for site in names if len(names) <= _SITES_SHOWN}
        shown |= {MEAN: "Mean of the sites", WORST: "Worst site"}

        rows = []
        for labels, group in scores.groupby([*summary.axes, "models"], sort=False):
            of = group.set_index("site").reindex(list(shown))
            rows.append([*labels, *map(_spread, of["mean"], of["sd"])])
        caption = (
            f"{SCORE_NAMES[summary.metric]} on each site's own test rows; mean ± sd over seeds."
        )
        header = [*summary.axes, "Model", *shown.values()]
        return Table([header, *rows], len(summary.axes) + 1, caption, self.notes)

    def overall(self) -> Table | None:
        if self.averaged is None:
            return None
        others, rows = list(self.averaged.columns[:-6]), []
        for *labels, metric, mean, low, high, worst, count in self.averaged.itertuples(index=False):
            interval = "" if isnan(low) else format_interval((low, high))
            rows.append(
                [*labels, SCORE_NAMES[metric], f"{mean:.4f}", interval, f"{worst:.4f}", str(count)]
            )
        parts = "folds" if self.summary.plan.averaged_axis == "fold" else "sites"
        header = [*others, "Score", "Mean", "95% interval", "Worst", parts.capitalize()]
        caption = (
            f"Over the {parts}, each of which was the test split once. The interval is Student's."
        )
        return Table([header, *rows], len(others) + 1, caption, self.notes)

    def _recipe_number(self, runs: list[Finished]) -> str:
        return str(self.recipes.index(recipe_of(runs)) + 1) if len(self.recipes) > 1 else ""


def across_axis(summary: Summary) -> str | None:
    """The axis of a pivot's columns, and of the panels of the curves."""
    if len(summary.axes) < 2:
        return None
    return "alpha" if "alpha" in summary.axes else summary.axes[0]


def _spread(mean: float, sd: float, sign: str = "") -> str:
    return "n/a" if isnan(mean) else f"{mean:{sign}.4f}" + ("" if isnan(sd) else f" ± {sd:.4f}")


def _mean_bytes(runs: list[Finished], key: str) -> str:
    mean = sum(run.result[key] for run in runs) // len(runs)
    return decimal(mean) if mean else ""
