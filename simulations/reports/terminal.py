"""The progress bar and the final table."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn
from rich.table import Table

from simulations.process import discard_output
from simulations.reports.cautions import cautions
from simulations.reports.progress import Reporter
from simulations.reports.recipe import recipe_in_words, used_settings
from simulations.reports.scores import SCORE_NAMES, cost_of, format_score, start_of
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
        self.logged = 0

    def step(self, unit: str, done: float, total: int, score: float | None) -> None:
        place = f"{unit} {int(done)}/{total}"
        text = "" if score is None else f"balanced validation accuracy {score:.4f}"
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
    result = folder.result()
    whose = "Mean of the clients" if "test_by_client" in result else "Last model"
    rows = [
        [name, *(format_score(result[split][key]) for split in ("validation", "test"))]
        for key, name in SCORE_NAMES.items()
    ]
    show_table([[whose, "Validation", "Test"], *rows])
    console = plain_console()
    console.print(f"Recipe: {recipe_in_words(used_settings(folder.settings(), result))}.")
    for line in filter(None, [cost_of(result), start_of(result), *cautions(result)]):
        console.print(line)
    if failures := result["failures"]:
        clients = ", ".join(map(str, sorted({failure["client"] for failure in failures})))
        console.print(f"{len(failures)} updates were left out, from these clients: {clients}.")
