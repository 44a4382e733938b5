"""Finding the model that a command's argument stands for."""

from pathlib import Path
from typing import Any

from fedkanecoc.data.study import find_site
from fedkanecoc.errors import RunError
from fedkanecoc.models.architectures import Factory
from fedkanecoc.models.files import load_model
from fedkanecoc.models.model import Model
from fedkanecoc.storage import file_sha256
from simulations.run_folder import MODEL, RunFolder


def open_model(path: Path, factory: Factory | None = None) -> Model:
    """From a run folder, or from a model file."""
    if not path.exists():
        raise RunError(f"There is no {path}.")
    if not path.is_dir():
        return load_model(path, factory)
    if not (path / MODEL).exists():
        if own := sorted(path.glob("model-*.safetensors")):
            raise RunError(f"{path} has a model per client. Name one, such as {own[0]}.")
        raise RunError(f"{path} has no {MODEL}, so it is not the folder of a finished run.")
    model = load_model(path / MODEL, factory)
    if RunFolder(path).finished and not run_of(path):
        raise RunError(f"{path / MODEL} is damaged or replaced: it is not the run's model.")
    return model


def run_of(path: Path) -> RunFolder | None:
    """The finished run whose folder is `path`, or holds it as its own model."""
    folder = RunFolder(path if path.is_dir() else path.parent)
    if not folder.finished:
        return None
    result, file = folder.result(), path / MODEL if path.is_dir() else path
    if file.name in result.get("site_models", {}).values():
        return folder
    if "test_by_client" in result:  # whose hash is of all models together
        return folder if file.match("model-*.safetensors") else None
    return folder if file_sha256(file) == result["model_sha256"] else None


def open_site_model(path: Path, site: str | None, factory: Factory | None = None) -> Model:
    """That site's own model if the run has one, and with that site's crop."""
    own = site_model_path(path, site)
    model = open_model(own, factory)
    if site and own == path:
        known = [*dict(model.spec.site_crops), *_result(path).get("test_by_site", {})]
        find_site(site, list(dict.fromkeys(known)), "site")
    model.spec = model.spec.at_site(site or "")
    return model


def site_model_path(path: Path, site: str | None) -> Path:
    """`path` itself, unless it is a run in which the sites have models of their own."""
    files = _result(path).get("site_models") if site else None
    return path / Path(files[find_site(site, list(files), "site")]).name if site and files else path


def _result(path: Path) -> dict[str, Any]:
    return RunFolder(path).result() if RunFolder(path).finished else {}
