"""The folder that a run leaves behind. `result.json` comes last, and marks it as finished."""

import csv
import json
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings
from simulations.configuration import read_toml
from simulations.spreadsheet import write_rows

FORMAT = 1
MODEL = "model.safetensors"


def choose_path(out: str | Path | None, label: str) -> Path:
    """`out` if it is free, or else a new name under `runs/`."""
    if out:
        path = Path(out).expanduser().absolute()
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            raise taken(path)
        return path
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name).absolute() for n in count(1))
    return next(path for path in paths if not path.exists())


def label_of(settings: Settings) -> str:
    return f"{Path(settings.dataset).stem}-{settings.preset or settings.mode}-seed{settings.seed}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path

    def claim(self, settings: Settings) -> None:
        """Create the folder and its `config.toml`. Of two runs that race, only one succeeds."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            with (self.path / "config.toml").open("xb") as file:
                tomli_w.dump(settings.to_dict(), file)
        except FileExistsError:
            raise taken(self.path) from None

    def append_rows(self, name: str, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
        with (self.path / name).open("a", newline="", encoding="utf-8") as file:
            write_rows(file, [header, *rows] if file.tell() == 0 else rows)

    def read_rows(self, name: str) -> list[list[str]]:
        """With the header. There are none if the run has no such file."""
        if not (self.path / name).exists():
            return []
        with (self.path / name).open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    def history(self) -> dict[str, list[float]]:
        """The columns of `metrics.csv`."""
        columns = zip(*self.read_rows("metrics.csv"), strict=True)
        return {name: [float(cell or "nan") for cell in cells] for name, *cells in columns}

    def settings(self) -> Settings:
        return Settings.parse(read_toml(self.path / "config.toml"))

    def write(self, name: str, content: bytes) -> None:
        """Whole or not at all."""
        partial = self.path / f"{name}.partial"
        partial.write_bytes(content)
        partial.replace(self.path / name)

    def finish(self, result: Mapping[str, Any]) -> None:
        self.write(
            "result.json", json.dumps({"format": FORMAT, **result}, indent=2).encode() + b"\n"
        )

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    def result(self) -> dict[str, Any]:
        if not self.finished:
            raise RunError(f"{self.path} has no result.json, so it is not a finished run's folder.")
        result = self._json("result.json")
        if result["format"] > FORMAT:
            raise RunError(f"{self.path} has format {result['format']}; upgrade fedkanecoc.")
        return result

    def analysis(self) -> dict[str, Any]:
        return self._json("analysis.json")

    def _json(self, name: str) -> dict[str, Any]:
        try:
            return json.loads((self.path / name).read_bytes())
        except ValueError as error:
            raise RunError(f"{self.path / name} is damaged: {error}") from error


def taken(path: Path) -> RunError:
    return RunError(f"out: {path} already exists, and is never overwritten. Choose another.")
