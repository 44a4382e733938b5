"""Running a simulation from Python. The command does it through here too."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from fedkanecoc import plugins
from fedkanecoc.settings import Settings
from simulations.configuration import read_source, resolve, unused_notes
from simulations.engines import run_on_engine, start_run
from simulations.own_settings import MAY_NAME_CODE
from simulations.reports.cautions import cautions
from simulations.reports.progress import Reporter
from simulations.reports.terminal import plain_console, progress_bar
from simulations.run_folder import RunFolder, choose_path, label_of

if TYPE_CHECKING:
    import pandas as pd

    from fedkanecoc.models.architectures import Factory
    from fedkanecoc.models.model import Model

_MODULES = {"model", "stem"}


@dataclass(frozen=True)
class Run:
    """A finished run.

    Attributes:
        path: Its folder.
        factory: The function that built its model, if that was your own.
    """

    path: Path
    factory: "Factory | None" = None

    @property
    def result(self) -> dict[str, Any]:
        return RunFolder(Path(self.path)).result()

    @property
    def metrics(self) -> "pd.DataFrame":
        import pandas as pd

        return pd.read_csv(Path(self.path, "metrics.csv"))

    def model_of(self, site: str) -> "Model":
        """That site's personal or local model."""
        from simulations.usage.opening import open_site_model

        return open_site_model(Path(self.path), site, self.factory)

    @property
    def model(self) -> "Model":
        from simulations.usage.opening import open_model

        return open_model(Path(self.path), self.factory)


def simulate(
    source: str | Path | None = None,
    *,
    out: str | Path | None = None,
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Train and score one model, as `fedkanecoc run` does.

    Args:
        source: A preset or a TOML file.
        out: A new folder for the results. By default, one under `runs/`.
        quiet: Hides the progress.
        settings: With underscores for hyphens. `model`, `stem`, `strategy`, `codebook`,
            `partition` and `dataset` also take Python objects.

    Raises:
        RunError: For all that the command would refuse.
    """
    with _as_values(settings) as values:
        return _finished(start(source, out, values, quiet), quiet)


def resume(path: str | Path, *, quiet: bool = False, **settings: Any) -> Run:
    """Go on with an interrupted run, as `fedkanecoc resume` does. `settings` may change where it
    works, and not what it does. Pass again any Python objects that it began with."""
    with _as_values(settings) as values:
        return _finished(go_on(path, values, quiet), quiet, trusted=bool(values.keys() & _MODULES))


def start(
    source: str | Path | None,
    out: str | Path | None,
    values: Mapping[str, Any],
    quiet: bool = False,
) -> RunFolder:
    explicit = read_source(None if source is None else str(source)) | dict(values)
    settings = resolve(explicit)
    return start_with(settings, out, quiet, unused_notes(settings, explicit))


def start_with(
    settings: Settings, out: str | Path | None, quiet: bool = False, notes: Sequence[str] = ()
) -> RunFolder:
    folder = RunFolder(choose_path(out, label_of(settings)))
    with _running(folder, quiet) as reporter:
        for note in notes:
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


def _finished(folder: RunFolder, quiet: bool, trusted: bool = True) -> Run:
    """The model's function is loaded only if the caller, and not just the folder, has named it."""
    if not quiet:
        for line in cautions(folder.result()):
            plain_console(stderr=True).print(line)
    module = folder.settings().module
    is_own = trusted and plugins.is_reference(module)
    return Run(folder.path, plugins.load(module) if is_own else None)


@contextmanager
def _as_values(settings: Mapping[str, Any]) -> Iterator[dict[str, Any]]:
    """In kebab case, and with a reference for each Python object."""
    values = {}
    for name, value in settings.items():
        if isinstance(value, Path):
            value = str(value)
        elif name in MAY_NAME_CODE and not isinstance(value, str):
            value = plugins.reference_to(value, setting=name)
        values[name.replace("_", "-")] = value
    try:
        yield values
    finally:
        plugins.forget_objects()


@contextmanager
def _running(folder: RunFolder, quiet: bool) -> Iterator[Reporter]:
    with nullcontext(Reporter()) if quiet else progress_bar() as reporter:
        try:
            yield reporter
        except BaseException:
            if folder.resumable:
                reporter.note(f"The run has stopped. To go on: {folder.resume_command()}")
            raise
