"""Progress as plain lines in Flower's log, and the way back from those lines."""

import re
import time
from pathlib import Path

from fedkanecoc.errors import RunError
from simulations.reports.progress import Reporter

_LINE = re.compile(r"fedkanecoc (image|round|epoch|client|note:|error:|results:) (.*)")
_STEP = re.compile(r"(\d+)/(\d+)(?:, balanced validation accuracy ([\d.]+))?")


class LogReporter(Reporter):
    def __init__(self) -> None:
        self._first: tuple[float, float] | None = None  # when the first step was told, and which
        self._unit = ""

    def step(self, unit: str, done: float, total: int, score: float | None) -> None:
        if unit != self._unit:
            self._unit, self._first = unit, None
        parts = [f"{done}/{total}"]
        if score is not None:
            parts.append(f"balanced validation accuracy {score:.4f}")
        if self._first:
            started, first = self._first
            parts.append(
                f"{(time.monotonic() - started) * (total - done) / (done - first):.0f} s left"
            )
        else:
            self._first = time.monotonic(), done
        _write(unit, ", ".join(parts))

    def note(self, text: str) -> None:
        _write("note:", text)

    def error(self, text: str) -> None:
        _write("error:", text)

    def finished(self, folder: Path) -> None:
        _write("results:", str(folder))


def replay(line: str, reporter: Reporter) -> bool:
    """Pass a log line on to `reporter`, or raise the error in it. True once the run has ended."""
    if not (match := _LINE.search(line)):
        return False
    kind, text = match.groups()
    if kind == "error:":
        raise RunError(text)
    if kind == "note:":
        reporter.note(text)
    elif step := _STEP.match(text):
        reporter.step(kind, int(step[1]), int(step[2]), float(step[3]) if step[3] else None)
    return kind == "results:"


def _write(kind: str, text: str) -> None:
    # In one write, which the output of other threads cannot split.
    print(f"fedkanecoc {kind} {' '.join(text.splitlines())}\n", end="", flush=True)
