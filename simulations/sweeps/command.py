"""What `sweep` and `compare` do with their plan."""

from collections.abc import Callable
from pathlib import Path

from fedkanecoc.errors import RunError
from simulations.reports.curves import write_curves
from simulations.reports.figure import write_figure
from simulations.reports.progress import Reporter
from simulations.reports.sweep_page import write_sweep_page
from simulations.reports.tables import Tables
from simulations.reports.terminal import plain_console, progress_bar, show_table
from simulations.sweeps.plan import Cell, Plan
from simulations.sweeps.runner import data_hashes, run_cells, sweep_folder, unfinished
from simulations.sweeps.summary import Summary, summarize


def carry_out(plan: Plan, out: Path | None, gaps: bool = False) -> None:
    out = (out or plan.default_folder()).expanduser().absolute()
    hashes = data_hashes(plan)
    with sweep_folder(out):
        cells = unfinished(plan, out, hashes)
        with progress_bar() as reporter:
            for note in plan.unused_notes():
                reporter.note(note)
            reporter.note(
                f"{len(cells)} of {len(plan.runs)} cells to run, in {out}. "
                "If it is interrupted, the same command goes on."
            )
            failures = _runner(cells)(cells, out, reporter)
        if summary := summarize(plan, out, gaps):
            _report(summary, out)
    if failures:
        name, reason = next(iter(failures.items()))
        raise RunError(
            f"{len(failures)} of {len(plan.runs)} cells failed and are not in the summary; the "
            f"same command tries them again. The first was {name}: {reason}"
        )


def _report(summary: Summary, out: Path) -> None:
    tables, console = Tables(summary), plain_console()
    tables.write(out)
    figures = write_curves(summary, out)
    if write_figure(summary, out):
        figures.append("figure")
    else:
        console.print("There is no figure, because it would have too many panels.")
    write_sweep_page(tables, figures, out)
    headline = tables.scores([summary.metric])
    show_table(headline.rows, "\n".join([headline.caption, *headline.notes]))
    for table in filter(None, [tables.sites(), tables.overall()]):
        show_table(table.rows, table.caption)
    console.print(f"Results: {out}")


def _runner(cells: list[Cell]) -> Callable[[list[Cell], Path, Reporter], dict[str, str]]:
    addresses = {cell.settings.ray_address for cell in cells}
    if len(addresses) > 1:
        raise RunError("ray-address: all cells of a sweep must have the same one.")
    if not any(addresses):
        return run_cells
    from simulations.sweeps.cluster import run_cells_on_cluster

    return run_cells_on_cluster
