"""Running a simulation from Python. The command does it through here too."""

from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from simulations.configuration import read_source, resolve, unused_notes
from simulations.engines import run_on_engine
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

        return pd.read_csv(Path(self.path, "metrics.csv"), float_precision="round_trip")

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
    given = {
        name.replace("_", "-"): str(value) if isinstance(value, Path) else value
        for name, value in settings.items()
    }
    explicit = read_source(None if source is None else str(source)) | given
    resolved = resolve(explicit)
    folder = RunFolder(choose_path(out, label_of(resolved)))
    with nullcontext(Reporter()) if quiet else progress_bar() as reporter:
        for note in unused_notes(resolved, explicit):
            reporter.note(note)
        run_on_engine(resolved, folder, reporter)
    return Run(folder.path)
