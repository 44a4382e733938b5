"""The `fedkanecoc` command. Torch and Flower are imported only once a run is known to be valid."""

import importlib
import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fedkanecoc import __version__
from fedkanecoc.errors import RunError
from simulations.configuration import preset_names, read_source, resolve, unused_notes
from simulations.flags import given, with_setting_flags
from simulations.reports.terminal import plain_console, progress_bar, show_result
from simulations.run_folder import RunFolder, choose_path, label_of

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Federated Kolmogorov-Arnold networks under error-correcting output codes."""
    if version:
        print(__version__)
        raise typer.Exit


@app.command()
@with_setting_flags
def run(
    source: Annotated[
        str | None,
        typer.Argument(
            metavar="[PRESET|FILE.toml]",
            help=f"Settings to start from: a TOML file, or one of {', '.join(preset_names())}.",
            show_default=False,
        ),
    ] = None,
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
        engine = importlib.import_module(f"simulations.engines.{settings.engine}")
        engine.run(settings, folder, reporter)
    show_result(folder)
    plain_console().print(f"Results: {folder.path}")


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
