"""A sweep's summary as CSV, Markdown and LaTeX. Users' names stay text in each."""

import re
from math import isnan
from pathlib import Path

from simulations.reports.scores import SCORE_NAMES
from simulations.spreadsheet import as_text
from simulations.sweeps.summary import Summary

_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after a line break it would start an option
    "*": "{*}",
    "±": r"$\pm$",
}


def write_tables(summary: Summary, out: Path) -> None:
    for name, frame in {"cells": summary.runs, "summary": summary.scores}.items():
        frame.map(as_text).to_csv(out / f"{name}.csv", index=False)
    table = text_table(summary)
    (out / "summary.md").write_text(_markdown(table, summary.caption), encoding="utf-8")
    (out / "summary.tex").write_text(_latex(table, summary.caption), encoding="utf-8")


def text_table(summary: Summary, metrics: tuple[str, ...] = tuple(SCORE_NAMES)) -> list[list[str]]:
    """The header, then a row per place."""
    header = [*summary.axes, "Parameters", "Seeds", *(SCORE_NAMES[metric] for metric in metrics)]
    table = [header + [f"Gap in {SCORE_NAMES[summary.metric].lower()}"] * summary.has_gaps]
    for (*place, parameters), rows in summary.scores.groupby(
        [*summary.axes, "parameters"], sort=False
    ):
        of = rows.set_index("metric")
        row = [*place, f"{parameters:,}", str(of["n"].max())]
        row += [_spread(of["mean"][metric], of["sd"][metric]) for metric in metrics]
        if summary.has_gaps:
            gap = _spread(of["gap_mean"][summary.metric], of["gap_sd"][summary.metric], sign="+")
            row.append("" if "centralized" in rows["mode"].values else gap)
        table.append(row)
    return table


def _spread(mean: float, sd: float, sign: str = "") -> str:
    return "n/a" if isnan(mean) else f"{mean:{sign}.4f}" + ("" if isnan(sd) else f" ± {sd:.4f}")


def _markdown(table: list[list[str]], caption: str) -> str:
    def escaped(text: str) -> str:
        return re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))

    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in table)
    return "\n".join([caption, "", header, "|---" * len(table[0]) + "|", *rows, ""])


def _latex(table: list[list[str]], caption: str) -> str:
    header, *rows = (
        " & ".join(text.translate(str.maketrans(_LATEX)) for text in row) + r" \\" for row in table
    )
    start = rf"\begin{{tabular}}{{{'l' * len(table[0])}}}"
    body = [start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join([f"% {caption}", *body, ""])
