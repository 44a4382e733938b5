"""The progress bar and the final table."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from fedkanecoc.settings import Settings
from simulations.process import discard_output
from simulations.reports.cautions import cautions
from simulations.reports.progress import Reporter
from simulations.reports.recipe import recipe_in_words, used_settings
from simulations.reports.scores import SCORE_NAMES, cost_of, format_interval, format_score, start_of
from simulations.reports.sites import personal_in_words, site_table
from simulations.run_folder import RunFolder


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich would end the process, and with it the run."""
        self.quiet = True
        discard_output(self.file)


def plain_console(stderr: bool = False) -> Console:
    """Paths and users' text are printed as they are: no markup, no line breaks."""
    return _Console(stderr=stderr, markup=False, emoji=False, highlight=False, soft_wrap=True)


class _BarReporter(Reporter):
    def __init__(self, bar: Progress) -> None:
        self.bar = bar
        self.task = bar.add_task("starting", total=None, start=False, score="")
        self.logged, self.unit = 0, ""

    def step(self, unit: str, done: float, total: int, score: float | None) -> None:
        place = f"{unit} {int(done)}/{total}"
        text = "" if score is None else f"balanced validation accuracy {score:.4f}"
        if unit != self.unit:
            self.logged, self.unit = 0, unit
            self.bar.reset(self.task, score="")
        self.bar.start_task(self.task)
        self.bar.update(self.task, description=place, completed=done, total=total, score=text)
        # A log file gets lines instead of a bar, about twenty of them.
        if not self.bar.console.is_terminal and done >= self.logged + (total // 20 or 1):
            self.logged, left = int(done), self.bar.tasks[0].time_remaining
            self.note(", ".join(filter(None, [place, text, f"{left:.0f} s left" if left else ""])))

    def note(self, text: str) -> None:
        self.bar.console.print(text)


@contextmanager
def progress_bar() -> Iterator[Reporter]:
    console = plain_console(stderr=True)
    bar = Progress(
        "{task.description}",
        BarColumn(24),
        TextColumn("{task.fields[score]}"),
        TimeRemainingColumn(),
        console=console,
        transient=True,
        refresh_per_second=4,
        speed_estimate_period=3600,
        disable=not console.is_terminal,
    )
    with bar:
        yield _BarReporter(bar)


def show_table(rows: list[list[str]], caption: str = "") -> None:
    """The first row is the header. No figure is cut to fit a narrow terminal."""
    table = Table(*rows[0], box=box.SIMPLE, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    console = plain_console()
    console.width = 1000
    console.print(table, *filter(None, [caption]))


def show_result(folder: RunFolder) -> None:
    result, settings = folder.result(), folder.settings()
    known = result.get("intervals", {}).get("test")
    rows = [[_whose(settings, result), "Validation", "Test", "95% interval"]]
    for key, name in SCORE_NAMES.items():
        scores = (format_score(result[split][key]) for split in ("validation", "test"))
        rows.append([name, *scores, format_interval((known or {}).get(key))])
    show_table([row if known else row[:-1] for row in rows])

    console = plain_console()
    is_about_sites = settings.partition == "natural" or settings.mode == "local"
    if table := site_table(result):
        header, *sites, mean, worst = table.rows
        shown = sites if is_about_sites or "personal" in result else []
        show_table([header, *shown, mean, worst], table.caption)
    console.print(f"Recipe: {recipe_in_words(used_settings(settings, result))}.")
    for line in filter(
        None, [cost_of(result), start_of(result), personal_in_words(result), *cautions(result)]
    ):
        console.print(line)
    if failures := result["failures"]:
        clients = ", ".join(map(str, sorted({failure["client"] for failure in failures})))
        console.print(f"{len(failures)} updates were left out, from these clients: {clients}.")


def _whose(settings: Settings, result: Mapping[str, Any]) -> str:
    if "test_by_client" in result:
        return "Mean of the clients, each on all sites' rows"
    if settings.hold_out_site:
        return f"Last model, tested on all rows of {settings.hold_out_site}"
    return "Last model"
