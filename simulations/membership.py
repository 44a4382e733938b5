"""`fedkanecoc forget` and `join`. Each is a new run of the closed form, on the stored features."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from fedkanecoc import plugins
from fedkanecoc.data.study import find_site, load_study
from fedkanecoc.errors import RunError
from fedkanecoc.factory import stored_schema
from fedkanecoc.settings import Settings
from simulations.run_folder import RunFolder


def without_site(run: RunFolder, site: str, exact: bool, flags: Mapping[str, Any]) -> Settings:
    """With `exact`, the features are fitted anew too."""
    settings, names = _refit(run, flags)
    site, added = find_site(site, names, "site"), settings.data_by_added_site
    if site in added:
        del added[site]
        changes = {"added-sites": _listed(added)}
    elif "," in site:
        raise RunError("site: a name with a comma cannot be listed in without-sites.")
    else:
        changes = {"without-sites": ",".join([*settings.dropped_sites, site])}
    return Settings.stored(settings.to_dict() | changes | ({"start-from": ""} if exact else {}))


def with_site(run: RunFolder, data: Path, site: str | None, flags: Mapping[str, Any]) -> Settings:
    settings, _ = _refit(run, flags)
    site = site or data.resolve().stem
    if not data.exists():
        raise RunError(f"There is no {data}.")
    if {";", "="} & set(site) or ";" in str(data.absolute()) or site in settings.data_by_added_site:
        raise RunError(f"site: {site!r} is taken, or it or its path has a ; or =. Name another.")
    added = settings.data_by_added_site | {site: str(data.absolute())}
    return Settings.stored(settings.to_dict() | {"added-sites": _listed(added)})


def _refit(run: RunFolder, flags: Mapping[str, Any]) -> tuple[Settings, list[str]]:
    """The settings that solve the run's closed form again, and the names of its clients."""
    result, stored = run.result(), run.settings(flags)
    if not stored.convex or stored.mode == "local" or stored.dp_epsilon:
        raise RunError(
            f"{run.path} has no single closed form that could be solved again. Repeat the run, "
            "with --without-sites or --added-sites."
        )
    if result.get("deployed"):
        raise RunError(
            f"{run.path} was deployed. Run the federation with the nodes that are to take part, "
            f"and with strategy = oneshot and start-from = that folder."
        )
    for name in ("dataset", "partition", "codebook"):
        if plugins.is_reference(stored.to_dict()[name]) and name not in flags:
            raise RunError(
                f"{name}: a stored run never runs code by itself. Name it with --{name}."
            )

    changes = {"strategy": "oneshot", "start-from": str(run.path), "personalize": "false"}
    if stored.personal_method:
        changes["personalize"] = "true"
    settings = Settings.stored(stored.to_dict() | changes)

    study = load_study(settings, stored_schema(settings))
    if study.dataset.sha256 != result["data_sha256"]:
        raise RunError(
            f"{settings.dataset} has changed since the run, so its splits are not the run's. "
            "Start a new run on it."
        )
    return settings, [site.name for site in study.clients]


def _listed(data_by_site: Mapping[str, str]) -> str:
    return ";".join(f"{site}={path}" for site, path in data_by_site.items())
