"""A `--flag` for every setting, made from its one definition."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import typer

from fedkanecoc.errors import RunError
from fedkanecoc.settings import describe, setting_names

Command = TypeVar("Command", bound=Callable[..., None])


def with_setting_flags(names: Sequence[str] = ()) -> Callable[[Command], Command]:
    """Have Typer fill a command's `**flags` with these settings, or with all. A flag that was
    not given is None."""

    def decorate(command: Command) -> Command:
        signature = inspect.signature(command)
        own = [p for p in signature.parameters.values() if p.kind is not p.VAR_KEYWORD]
        flags = [_flag(name) for name in names or setting_names()]
        command.__signature__ = signature.replace(parameters=own + flags)  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in own + flags}
        return command

    return decorate


def given(flags: Mapping[str, Any]) -> dict[str, Any]:
    return {name.replace("_", "-"): value for name, value in flags.items() if value is not None}


def with_bare_flags_true(arguments: Sequence[str]) -> list[str]:
    """A setting that can be true may stand without a value, if no word follows it."""
    kinds = {f"--{name}": describe(name)["type"] for name in setting_names()}
    switches = {flag for flag, kind in kinds.items() if kind is bool or "true" in get_args(kind)}
    if arguments[:1] in (["predict"], ["evaluate"]):  # whose `--harmonise` is a plain switch
        switches.remove("--harmonise")
    return [
        f"{argument}=true" if argument in switches and following.startswith("--") else argument
        for argument, following in zip(arguments, [*arguments[1:], "--"], strict=False)
    ]


def split_arguments(arguments: Sequence[str]) -> tuple[str | None, dict[str, str]]:
    """What Typer did not know: the preset or file, and the flags of users' own settings."""
    sources, own, rest = [], {}, iter(arguments)
    for argument in rest:
        if not argument.startswith("--"):
            sources.append(argument)
            continue
        name, has_value, value = argument.removeprefix("--").partition("=")
        own[name] = value if has_value else next(rest, "")
    if len(sources) > 1:
        raise RunError(f"Give one preset or TOML file, not {' and '.join(sources)}.")
    return next(iter(sources), None), own


def _flag(name: str) -> inspect.Parameter:
    """Values stay text, so that the settings alone check them, the same way for every source."""
    setting = describe(name)
    kind, default, text = setting["type"], setting["default"], setting["help"]
    if get_origin(kind) is Literal:
        text += f" One of: {', '.join(get_args(kind))}."
    metavar = {int: "N", float: "X", str: "TEXT", bool: "true|false"}.get(
        kind, "NAME" if get_origin(kind) is Literal else "X|auto"
    )
    option = typer.Option(
        f"--{name}",
        help=text + (f" Default: {str(default).lower()}." if default != "" else ""),
        metavar=metavar,
        show_default=False,
        rich_help_panel=setting["group"],
    )
    return inspect.Parameter(
        name.replace("-", "_"),
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[str | None, option],
    )
