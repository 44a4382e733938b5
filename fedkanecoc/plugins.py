"""Users' own code, named as `module:name` or `/path/to/file.py:name`."""

import importlib
import importlib.util
import sys
import threading
from pathlib import Path
from types import ModuleType
from typing import Any

from fedkanecoc.errors import RunError

_loading = threading.RLock()


def locate(reference: str) -> str:
    """With the full path of a file in the working folder, since workers run elsewhere."""
    source, _, name = reference.rpartition(":")
    file = source if source.endswith(".py") else f"{source.replace('.', '/')}.py"
    path = Path(file).expanduser().absolute()
    return f"{path}:{name}" if source == file or path.is_file() else reference


def reference_to(thing: type) -> str:
    return f"{thing.__module__}:{thing.__name__}"


def load(reference: str) -> Any:
    source, _, name = reference.rpartition(":")
    try:
        with _loading:
            module = (
                _from_file(source) if source.endswith(".py") else importlib.import_module(source)
            )
        return getattr(module, name)
    except Exception as error:  # their module may raise anything
        raise RunError(f"Cannot load {reference}: {type(error).__name__}: {error}") from error


def _from_file(path: str) -> ModuleType:
    """The path is the module's name, so that `reference_to` leads back to the file."""
    if path not in sys.modules:
        spec = importlib.util.spec_from_file_location(path, path)
        assert spec
        assert spec.loader
        sys.modules[path] = module = importlib.util.module_from_spec(spec)
        try:
            spec.loader.exec_module(module)
        except BaseException:
            del sys.modules[path]
            raise
    return sys.modules[path]
