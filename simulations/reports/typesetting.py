"""A table as Markdown and as LaTeX. Users' names stay text in each."""

import re
from typing import NamedTuple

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


class Bold(str):
    is_bold = True


class Table(NamedTuple):
    rows: list[list[str]]  # the header first
    label_columns: int
    caption: str
    notes: list[str]  # the recipes behind its scores


def as_markdown(table: Table) -> str:
    def escaped(text: str) -> str:
        safe = re.sub(r"([\\`*_\[\]<>|&$~])", r"\\\1", " ".join(text.split()))
        return f"**{safe}**" if isinstance(text, Bold) else safe

    header, *rows = (f"| {' | '.join(map(escaped, row))} |" for row in table.rows)
    lines = [header, "|---" * len(table.rows[0]) + "|", *rows]
    notes = [f"- {escaped(note)}" for note in table.notes]
    return "\n".join([escaped(table.caption), "", *lines, "", *notes, ""])


def as_latex(table: Table) -> str:
    def escaped(text: str) -> str:
        safe = " ".join(text.split()).translate(str.maketrans(_LATEX))
        return rf"\textbf{{{safe}}}" if isinstance(text, Bold) else safe

    header, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in table.rows)
    start = rf"\begin{{tabular}}{{{'l' * len(table.rows[0])}}}"
    body = [start, r"\hline", header, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    notes = [rf"\par{{\footnotesize {escaped(note)}}}" for note in table.notes]
    return "\n".join([f"% {' '.join(table.caption.split())}", *body, *notes, ""])
