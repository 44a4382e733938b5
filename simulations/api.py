"""Running a simulation from Python. The command does it through here too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulations.configuration import read_source, resolve, unused_notes
from simulations.engines import run_on_engine, start_run
from simulations.reports.cautions import cautions
from simulations.reports.progress import Reporter
from simulations.reports.terminal import plain_console, progress_bar
from simulations.run_folder import RunFolder, choose_path, label_of

if TYPE_CHECKING:
    import pandas as pd

    from fedkanecoc.models.classifier import Classifier


@dataclass(frozen=True)
class Run:
    """A finished run's folder."""

    path: Path

    @property
    def result(self) -> dict[str, Any]:
        return RunFolder(Path(self.path)).result()

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(Path(self.path, "metrics.csv"))

    @property
    def model(self) -> "Classifier":
        from simulations.usage.opening import open_model

        return open_model(Path(self.path))


def simulate(
    source: str | Path | None = None,
    *,
    out: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """As `fedkanecoc run`: `source` is a preset or a TOML file, and a setting's name has
    underscores for hyphens. What the command would refuse raises a `RunError`."""
    return _with_cautions(start(source, out, _named(settings), quiet), quiet)


def resume(path: str | Path, *, quiet: bool = False, **settings: Any) -> Run:
    """As `fedkanecoc resume`. `settings` may change where the run works, and not what it does."""
    return _with_cautions(go_on(path, _named(settings), quiet), quiet)


def start(
    source: str | Path | None,
    out: str | Path | None,
    values: Mapping[str, Any],
    quiet: bool = False,
) -> RunFolder:
    explicit = read_source(None if source is None else str(source)) | dict(values)
    settings = resolve(explicit)
    folder = RunFolder(choose_path(out, label_of(settings)))
    with _running(folder, quiet) as reporter:
        for note in unused_notes(settings, explicit):
            reporter.note(note)
        start_run(settings, folder, reporter)
    return folder


def go_on(path: str | Path, changes: Mapping[str, Any], quiet: bool = False) -> RunFolder:
    folder = RunFolder(Path(path).expanduser().absolute())
    settings = folder.settings(changes)
    if not folder.finished:
        with folder.lock():  # to be refused before an engine starts
            pass
        with _running(folder, quiet) as reporter:
            run_on_engine(settings, folder, reporter)
    return folder


def _with_cautions(folder: RunFolder, quiet: bool) -> Run:
    if not quiet:
        for line in cautions(folder.result()):
            plain_console(stderr=True).print(line)
    return Run(folder.path)


def _named(settings: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name.replace("_", "-"): str(value) if isinstance(value, Path) else value
        for name, value in settings.items()
    }


@contextmanager
def _running(folder: RunFolder, quiet: bool) -> Iterator[Reporter]:
    with nullcontext(Reporter()) if quiet else progress_bar() as reporter:
        try:
            yield reporter
        except BaseException:
            if folder.resumable:
                reporter.note(f"The run has stopped. To go on: {folder.resume_command()}")
            raise
