"""Running a simulation from Python. The command does it through here too."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedkanecoc.settings import Settings
from simulations.configuration import read_source, resolve, unused_notes
from simulations.engines import run_on_engine, start_run
from simulations.reports.progress import Reporter
from simulations.reports.terminal import progress_bar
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
    explicit = read_source(None if source is None else str(source)) | _named(settings)
    resolved = resolve(explicit)
    folder = RunFolder(choose_path(out, label_of(resolved)))
    with _running(folder, quiet) as reporter:
        for note in unused_notes(resolved, explicit):
            reporter.note(note)
        start_run(resolved, folder, reporter)
    return Run(folder.path)


def resume(path: str | Path, *, quiet: bool = False, **settings: Any) -> Run:
    """As `fedkanecoc resume`. `settings` may change where the run works, and not what it does."""
    folder = RunFolder(Path(path).expanduser().absolute())
    resolved = Settings.parse(folder.settings().to_dict() | _named(settings))
    if not folder.finished:
        with folder.lock():  # to be refused before an engine starts
            pass
        with _running(folder, quiet) as reporter:
            run_on_engine(resolved, folder, reporter)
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
