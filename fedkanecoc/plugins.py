"""Users' own code, and the text that names it in a setting.

A reference is `/path/to/file.py:name` or `module:name`. What no file defines, such as an array, or
a function in a notebook, is kept in this process under `python:name`.
"""

import importlib
import importlib.util
import inspect
import os
import pickle
import sys
import sysconfig
import threading
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import Any

from fedkanecoc.errors import RunError

IN_MEMORY = "python:"
PICKLE_VARIABLE = "FEDKANECOC_OBJECTS"  # tells a worker process where its parent pickled them

_PACKAGES = ("fedkanecoc", "clients", "strategies", "simulations")
_NOT_THE_USERS = (
    *(sysconfig.get_path(name) for name in ("stdlib", "purelib")),
    *(f"{Path(__file__).parents[1] / name}{os.sep}" for name in _PACKAGES),
    "<",
)
_objects: dict[str, Any] = {}
_files: set[str] = set()  # that are in `sys.modules` under their paths
generation = 0  # rises when the objects are forgotten, so that nothing cached outlives them
_loading = threading.RLock()


def is_reference(text: str) -> bool:
    source, _, name = text.rpartition(":")
    is_source = source.endswith(".py") or source.replace(".", "_").isidentifier()
    return is_source and name.isidentifier()


def locate(reference: str) -> str:
    """With the full path of a file in the working folder, since workers run elsewhere."""
    source, _, name = reference.rpartition(":")
    file = source if source.endswith(".py") else f"{source.replace('.', '/')}.py"
    path = Path(file).expanduser().absolute()
    is_file = source == file or (path.is_file() and not reference.startswith(IN_MEMORY))
    return f"{path}:{name}" if is_file else reference


def short_name(text: str) -> str:
    """Without the folders, which say more about a machine than about a run."""
    return text.rpartition(os.sep)[2]


def reference_to(thing: Any, setting: str = "") -> str:
    """`setting` names an object that has no name, or whose name another object has."""
    name, module = getattr(thing, "__name__", ""), sys.modules.get(getattr(thing, "__module__", ""))
    if module and module.__name__ != "__main__" and getattr(module, name, None) is thing:
        file = getattr(module, "__file__", None)
        if module.__package__ or not file:
            return f"{module.__name__}:{name}"
        sys.modules[file] = module  # so that this process does not run the file a second time
        _files.add(file)
        return f"{file}:{name}"
    reference = IN_MEMORY + name
    if setting and (not name.isidentifier() or reference in _objects):
        reference = IN_MEMORY + setting
    _objects[reference] = thing
    return reference


def load(reference: str) -> Any:
    with _loading:
        if reference.startswith(IN_MEMORY):
            return _from_memory(reference)
        source, _, name = reference.rpartition(":")
        with blaming(f"Cannot load {reference}"):
            if source.endswith(".py"):
                return getattr(_from_file(source), name)
            return getattr(importlib.import_module(source), name)


def declared_options(function: Any) -> dict[str, Any]:
    """A function's own settings with their defaults: its keyword-only parameters that have one."""
    if not callable(function) or hasattr(function, "forward"):  # a module is no factory
        return {}
    return {
        name: parameter.default
        for name, parameter in inspect.signature(function).parameters.items()
        if parameter.kind is parameter.KEYWORD_ONLY
        and isinstance(parameter.default, bool | int | float | str)
    }


def pickle_objects(path: Path) -> None:
    """Write all that is kept in memory, for the worker processes that this one starts."""
    import cloudpickle

    with blaming("Cannot hand your Python objects to other processes"):
        path.write_bytes(cloudpickle.dumps(_objects))


def forget_objects() -> None:
    """After a run, so that the next one sees files and arrays as they are then."""
    global generation
    generation += 1
    _objects.clear()
    while _files:
        sys.modules.pop(_files.pop(), None)


@contextmanager
def blaming(subject: str) -> Iterator[None]:
    """Turn whatever a user's code raises into a message about `subject`."""
    try:
        yield
    except Exception as error:
        raise RunError(f"{subject}: {describe_error(error).removesuffix('.')}.") from error


def describe_error(error: Exception) -> str:
    """In one line, with its place in the user's code if it has one."""
    text = " ".join(str(error).split())
    if isinstance(error, RunError):
        return text
    frames = traceback.extract_tb(error.__traceback__)
    own = [frame for frame in frames if not frame.filename.startswith(_NOT_THE_USERS)]
    place = f" ({short_name(own[-1].filename)}, line {own[-1].lineno})" if own else ""
    return f"{type(error).__name__}: {text}{place}"


def _from_memory(reference: str) -> Any:
    if not _objects and PICKLE_VARIABLE in os.environ:
        _objects.update(pickle.loads(Path(os.environ[PICKLE_VARIABLE]).read_bytes()))
    if reference not in _objects:
        raise RunError(
            f"{reference} was an object of the Python program that began the run. Pass it again."
        )
    return _objects[reference]


def _from_file(path: str) -> ModuleType:
    """The path is the module's name, so that `reference_to` leads back to the file."""
    if path not in sys.modules:
        spec = importlib.util.spec_from_file_location(path, path)
        assert spec
        sys.modules[path] = module = importlib.util.module_from_spec(spec)
        module.__package__ = ""
        _files.add(path)
        # So that it can import the files beside it. Last, or one of them could hide a package.
        sys.path.append(str(Path(path).parent))
        try:
            exec(compile(Path(path).read_bytes(), path, "exec"), vars(module))
        except BaseException:
            del sys.modules[path]
            raise
        finally:
            sys.path.remove(str(Path(path).parent))
    return sys.modules[path]
