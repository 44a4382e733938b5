"""The `fedkanecoc` command. Torch and Flower are imported only once a run is known to be valid."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedkanecoc import __version__
from fedkanecoc.errors import RunError
from simulations.configuration import preset_names, read_source, resolve, unused_notes
from simulations.engines import run_on_engine
from simulations.flags import given, with_setting_flags
from simulations.reports.terminal import plain_console, progress_bar, show_result
from simulations.run_folder import RunFolder, choose_path, label_of
from simulations.sweeps.comparison import make_comparison
from simulations.sweeps.plan import MAX_CELLS, SWEEP_PRESETS, make_plan, read_sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_PRESETS = f"Presets: {', '.join(preset_names())}."
_SWEEP_PRESETS = f"Presets: {', '.join(preset_names(SWEEP_PRESETS) + preset_names())}."

SweepFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new folder, or one to go on in. Default: one under runs/."),
]
Seeds = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=MAX_CELLS, help="Use the seeds 0 to N - 1.")
]


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Federated Kolmogorov-Arnold networks under error-correcting output codes."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command(epilog=_PRESETS)
@with_setting_flags
def run(
    source: Annotated[str | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="A new folder for the results. Default: one under runs/."),
    ] = None,
    **flags: Any,
) -> None:
    """Train and score one model. With no options: 10 skewed clients on BloodMNIST."""
    explicit = read_source(source) | given(flags)
    settings = resolve(explicit)
    folder = RunFolder(choose_path(out, label_of(settings)))
    with progress_bar() as reporter:
        for note in unused_notes(settings, explicit):
            reporter.note(note)
        run_on_engine(settings, folder, reporter)
    show_result(folder)
    plain_console().print(f"Results: {folder.path}")


@app.command(epilog=_SWEEP_PRESETS)
@with_setting_flags
def sweep(
    source: Annotated[str, typer.Argument(metavar="PRESET|FILE.toml")],
    out: SweepFolder = None,
    seeds: Seeds = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this variant. May be repeated."),
    ] = None,
    **flags: Any,
) -> None:
    """Run a grid of settings and seeds, and write tables and a figure. A flag fixes its setting."""
    plan = make_plan(Path(source).stem, read_sweep(source), given(flags), seeds, variant or ())
    from simulations.sweeps.command import carry_out

    carry_out(plan, out)


@app.command(epilog=_SWEEP_PRESETS)
@with_setting_flags
def compare(
    source: Annotated[str | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: SweepFolder = None,
    seeds: Seeds = None,
    **flags: Any,
) -> None:
    """Centralized, federated and local-only training with both heads, side by side, on 3 seeds."""
    plan = make_comparison(read_sweep(source), given(flags), seeds)
    from simulations.sweeps.command import carry_out

    carry_out(plan, out, gaps=True)


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    try:
        app()
    except (RunError, OSError, MemoryError) as error:
        plain_console(stderr=True).print(f"Error: {str(error) or 'out of memory'}")
        _exit_now(1)
    except SystemExit as stop:
        if stop.code == 130:
            plain_console(stderr=True).print("Interrupted.")
            _exit_now(130)
        raise


def _exit_now(code: int) -> None:
    """A normal exit would wait for the threads of clients that are still training."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
