"""The folder that a run leaves behind. `result.json` comes last, and marks it as finished."""

import csv
import io
import json
import secrets
import shlex
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

import tomli_w
from filelock import FileLock, Timeout
from pydantic import BaseModel

from fedkanecoc.errors import RunError
from fedkanecoc.settings import Settings, setting_names
from fedkanecoc.storage import write_once, write_whole
from simulations.configuration import read_toml
from simulations.migration import config_of_format_1, identity_of_format_1, is_format_1
from simulations.spreadsheet import write_rows

FORMAT = 2
MODEL = "model.safetensors"

_CONFIG, _STATE, _IDENTITY = "config.toml", ".state", ".state/run.json"
_LOCK_SECONDS = 3


class _Result(BaseModel):
    """What every format of `result.json` has."""

    test: dict[str, float | None]
    validation: dict[str, float | None]
    parameters: int
    train_seconds: float
    bytes_up: int
    bytes_down: int
    failures: list[dict[str, Any]]
    model_sha256: str
    data_sha256: str | None
    versions: dict[str, str]


def choose_path(out: str | Path | None, label: str) -> Path:
    """`out` if it is free, or else a new name under `runs/`."""
    if out:
        path = Path(out).expanduser().absolute()
        if path.exists() and (not path.is_dir() or _holds_anything(path)):
            raise exists_error(path)
        return path
    name = f"{datetime.now():%Y%m%d-%H%M%S}-{label}"
    paths = (Path("runs", f"{name}-{n}" if n > 1 else name).absolute() for n in count(1))
    return next(path for path in paths if not path.exists())


def label_of(settings: Settings) -> str:
    data = settings.dataset.rpartition(":")[2] if settings.data == "python" else settings.dataset
    return f"{Path(data).stem}-{settings.preset or settings.mode}-seed{settings.seed}"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.state = path / _STATE  # what only an unfinished run needs

    @contextmanager
    def claim(self, settings: Settings) -> Iterator[None]:
        """Create the folder and its `config.toml`. Of two runs that race, only one succeeds.
        One that fails before it has begun leaves nothing."""
        new = [path for path in (self.path, *self.path.parents) if not path.exists()]
        with self.lock():
            if (self.path / _CONFIG).exists():
                raise exists_error(self.path)
            self.write(_CONFIG, tomli_w.dumps(settings.to_dict()).encode())
        try:
            yield
        except Exception:
            with suppress(RunError, OSError), self.lock():
                if not (self.begun or self.finished):
                    (self.path / _CONFIG).unlink()
                    shutil.rmtree(self.state)
                    for path in new:
                        path.rmdir()
            raise

    @contextmanager
    def lock(self) -> Iterator[None]:
        """The system releases it when its holder dies, which under Flower takes a moment."""
        self.state.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self.state / "lock").acquire(timeout=_LOCK_SECONDS)
        except Timeout:
            raise RunError(f"Another command is writing to {self.path}.") from None
        with held:
            yield

    def key(self) -> str:
        """What deployed nodes know the run by, also once it is resumed."""
        return write_once(self.state / "key", secrets.token_hex(16))

    @property
    def begun(self) -> bool:
        return (self.path / _IDENTITY).exists()

    def begin(self, identity: Mapping[str, Any]) -> None:
        """Note what the run rests on, or if it has begun before, see that nothing has changed."""
        text = json.dumps(identity)
        if not self.begun:
            self.write(_IDENTITY, text.encode())
        now, then = json.loads(text), identity_of_format_1(self._json(_IDENTITY))
        for name in then:
            if name in now and now[name] != then[name]:
                raise RunError(
                    f"{self.path} cannot be resumed, because {name} has changed from {then[name]} "
                    f"to {now[name]}. It was left as it is."
                )

    def drop_state(self) -> None:
        shutil.rmtree(self.state, ignore_errors=True)

    def clear(self) -> None:
        """Of what an interrupted or failed try left."""
        if self.path.exists():
            with self.lock():
                shutil.rmtree(self.path)

    def append_rows(self, name: str, header: Iterable[str], rows: Iterable[Sequence[Any]]) -> None:
        with (self.path / name).open("a", newline="", encoding="utf-8") as file:
            write_rows(file, [header, *rows] if file.tell() == 0 else rows)

    def write_rows(self, name: str, rows: Iterable[Sequence[Any]]) -> None:
        text = io.StringIO()
        write_rows(text, rows)
        self.write(name, text.getvalue().encode(errors="replace"))

    def header(self, name: str) -> list[str]:
        """Empty if the file has no rows yet."""
        if not (self.path / name).exists():
            return []
        with (self.path / name).open(newline="", encoding="utf-8") as file:
            return next(csv.reader(file), [])

    def read_rows(self, name: str) -> list[list[str]]:
        """With the header. There are none if the run has no such file."""
        if not (self.path / name).exists():
            return []
        with self.reading(name), (self.path / name).open(newline="", encoding="utf-8") as file:
            return list(csv.reader(file))

    def history(self) -> dict[str, list[float]]:
        """The columns of `metrics.csv`."""
        with self.reading("metrics.csv"):
            header, *rows = self.read_rows("metrics.csv")
            columns = zip(header, zip(*rows, strict=True), strict=True)
            return {name: [float(cell or "nan") for cell in cells] for name, cells in columns}

    def settings(self, changes: Mapping[str, Any] | None = None) -> Settings:
        if not (self.path / _CONFIG).exists():
            raise RunError(f"{self.path} has no {_CONFIG}, so it is not a run's folder.")
        stored = read_toml(self.path / _CONFIG)
        own = set(stored) - set(setting_names())
        config = stored | dict(changes or {})
        if is_format_1(stored):
            config = config_of_format_1(config, self.finished)
        # A default in its place would pass for the run's own value.
        if lost := set(setting_names()) - set(config):
            raise RunError(f"{self.path / _CONFIG} is damaged: it lacks {min(lost)}.")
        return Settings.parse(config, own)

    def write(self, name: str, content: bytes) -> None:
        write_whole(self.path / name, content)

    def finish(self, result: Mapping[str, Any]) -> None:
        self.write(
            "result.json", json.dumps({"format": FORMAT, **result}, indent=2).encode() + b"\n"
        )

    @property
    def finished(self) -> bool:
        return (self.path / "result.json").exists()

    @property
    def resumable(self) -> bool:
        return self.state.is_dir() and (self.path / _CONFIG).exists() and not self.finished

    def resume_command(self) -> str:
        return f"fedkanecoc resume {shlex.quote(str(self.path))}"

    def result(self) -> dict[str, Any]:
        if not self.finished:
            raise RunError(f"{self.path} has no result.json, so it is not a finished run's folder.")
        result = self._json("result.json")
        with self.reading("result.json"):
            if result["format"] > FORMAT:
                raise RunError(f"{self.path} has format {result['format']}; upgrade fedkanecoc.")
            _Result.model_validate(result, strict=True)
        return result

    def analysis(self) -> dict[str, Any]:
        return self._json("analysis.json")

    def _json(self, name: str) -> dict[str, Any]:
        with self.reading(name):
            return dict(json.loads((self.path / name).read_bytes()))

    @contextmanager
    def reading(self, name: str) -> Iterator[None]:
        """A damaged file may hold anything, so any error in the block is put down to this one."""
        try:
            yield
        except (RunError, OSError, MemoryError):
            raise
        except Exception as error:
            cause = f"{type(error).__name__}: {' '.join(str(error).split())[:200]}"
            raise RunError(f"{self.path / name} is damaged ({cause}).") from error


def _holds_anything(folder: Path) -> bool:
    """True if the folder has files other than the leftovers of an interrupted start."""
    return any(path.name not in (_STATE, f"{_CONFIG}.partial") for path in folder.iterdir())


def exists_error(path: Path) -> RunError:
    folder = RunFolder(path)
    ending = f", or go on with: {folder.resume_command()}" if folder.resumable else "."
    return RunError(f"out: {path} already exists, and is never overwritten. Choose another{ending}")
