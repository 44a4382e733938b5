"""The `fedkanecoc` command. Torch and Flower are imported only once a run is known to be valid."""

import os
import signal
import sys
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from fedkanecoc import __version__, plugins
from fedkanecoc.errors import RunError
from simulations import api
from simulations.configuration import preset_names
from simulations.flags import given, split_arguments, with_bare_flags_true, with_setting_flags
from simulations.process import (
    collect_garbage_seldom,
    compile_ahead,
    escape_unprintable,
    reuse_freed_memory,
)
from simulations.reports.terminal import plain_console, show_result
from simulations.run_folder import RunFolder, exists_error
from simulations.sweeps.comparison import make_comparison
from simulations.sweeps.plan import MAX_CELLS, SWEEP_PRESETS, make_plan, read_sweep

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)

_PRESETS = f"Presets: {', '.join(preset_names())}."
_SWEEP_PRESETS = f"Presets: {', '.join(preset_names(SWEEP_PRESETS) + preset_names())}."
_WITH_OWN_FLAGS = {"ignore_unknown_options": True}  # for the settings that users' code declares

SweepFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new folder, or one to go on in. Default: one under runs/."),
]
Seeds = Annotated[
    int | None, typer.Option(metavar="N", min=1, max=MAX_CELLS, help="Use the seeds 0 to N - 1.")
]
StoredModel = Annotated[
    Path, typer.Argument(metavar="DIR", help="A run folder, or its model file.")
]
OwnModel = Annotated[
    str | None,
    typer.Option(
        "--model", metavar="FILE.py:FUNCTION", help="What built the model, if it was your own."
    ),
]
Refer = Annotated[
    float | None,
    typer.Option(
        metavar="SHARE",
        min=0,
        max=1,
        help="Refer to a person what is as uncertain as this share of the validation split.",
    ),
]
Site = Annotated[
    str | None,
    typer.Option(metavar="NAME", help="Use this site's own model, if it has one, and its crop."),
]
Harmonise = Annotated[
    bool, typer.Option("--harmonise", help="Adapt to the images of a new site, without labels.")
]
RunFolderPath = Annotated[Path, typer.Argument(metavar="DIR", help="A finished run.")]
NewFolder = Annotated[
    Path | None,
    typer.Option(metavar="DIR", help="A new folder for the results. Default: one under runs/."),
]
_refit_flags = with_setting_flags(["dataset", "data-dir", "partition", "codebook", "keep-sums"])
_data_flags = with_setting_flags(
    [
        "dataset",
        "data-dir",
        "image-size",
        "layout",
        "label-column",
        "site-column",
        "group-column",
        "split-seed",
    ]
)


@app.callback(invoke_without_command=True)
def about(
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Federated Kolmogorov-Arnold networks under error-correcting output codes."""
    if version:
        plain_console().print(__version__)
        raise typer.Exit


@app.command(epilog=_PRESETS, context_settings=_WITH_OWN_FLAGS)
@with_setting_flags()
def run(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: NewFolder = None,
    **flags: Any,
) -> None:
    """Train and score one model. With no options: 10 skewed clients on BloodMNIST."""
    source, own = split_arguments(arguments or [])
    _show(api.start(source, out, given(flags) | own))


@app.command()
@with_setting_flags(["dataset", "data-dir", "quorum", "timeout", "engine", "workers", "device"])
def resume(path: Annotated[Path, typer.Argument(metavar="DIR")], **flags: Any) -> None:
    """Go on with a run that was interrupted. A flag that is left out keeps the run's value."""
    _show(api.go_on(path, given(flags)))


def _show(folder: RunFolder) -> None:
    show_result(folder)
    plain_console().print(f"Results: {folder.path}")


@app.command(epilog=_SWEEP_PRESETS, context_settings=_WITH_OWN_FLAGS)
@with_setting_flags()
def sweep(
    arguments: Annotated[list[str], typer.Argument(metavar="PRESET|FILE.toml")],
    out: SweepFolder = None,
    seeds: Seeds = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME", help="Run only this variant. May be repeated."),
    ] = None,
    **flags: Any,
) -> None:
    """Run a grid of settings and seeds, and write tables and a figure. A flag fixes its setting."""
    source, own = split_arguments(arguments)
    if not source:
        raise RunError("sweep needs a preset or a TOML file.")
    plan = make_plan(
        Path(source).stem, read_sweep(source), given(flags) | own, seeds, variant or ()
    )
    from simulations.sweeps.command import carry_out

    carry_out(plan, out)


@app.command(epilog=_SWEEP_PRESETS, context_settings=_WITH_OWN_FLAGS)
@with_setting_flags()
def compare(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: SweepFolder = None,
    seeds: Seeds = None,
    **flags: Any,
) -> None:
    """Centralized, federated and local-only training with both heads, side by side, on 3 seeds."""
    source, own = split_arguments(arguments or [])
    plan = make_comparison(read_sweep(source), given(flags) | own, seeds)
    from simulations.sweeps.command import carry_out

    carry_out(plan, out, gaps=True)


@app.command(epilog=_PRESETS, context_settings=_WITH_OWN_FLAGS)
@with_setting_flags()
def cross_validate(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: SweepFolder = None,
    seeds: Seeds = None,
    **flags: Any,
) -> None:
    """A run for each of 5 --folds, by patient and within each class and site, and their mean."""
    source, own = split_arguments(arguments or [])
    from simulations.sweeps.command import carry_out
    from simulations.sweeps.validation import make_cross_validation

    carry_out(make_cross_validation(read_sweep(source), given(flags) | own, seeds), out)


@app.command(epilog=_PRESETS, context_settings=_WITH_OWN_FLAGS)
@with_setting_flags()
def leave_one_site_out(
    arguments: Annotated[list[str] | None, typer.Argument(metavar="[PRESET|FILE.toml]")] = None,
    out: SweepFolder = None,
    seeds: Seeds = None,
    **flags: Any,
) -> None:
    """A run with each site held out in turn, and their mean."""
    source, own = split_arguments(arguments or [])
    from simulations.sweeps.command import carry_out
    from simulations.sweeps.validation import make_site_validation

    carry_out(make_site_validation(read_sweep(source), given(flags) | own, seeds), out)


@app.command()
@_refit_flags
def forget(
    path: RunFolderPath,
    site: Annotated[str, typer.Option(metavar="NAME", help="A site, or a client's number.")],
    out: NewFolder = None,
    exact: Annotated[
        bool, typer.Option("--exact", help="Fit the features without it too, which is a full run.")
    ] = False,
    **flags: Any,
) -> None:
    """Solve a run's closed form again without one site."""
    from simulations.membership import without_site

    _show(api.start_with(without_site(RunFolder(path.absolute()), site, exact, given(flags)), out))
    if not exact:
        plain_console().print(
            f"The features and the class weights were fitted with {site}, and stay. "
            "--exact fits those again too."
        )


@app.command()
@_refit_flags
def join(
    path: RunFolderPath,
    data: Annotated[Path, typer.Argument(metavar="DATA", help="The new site's labelled rows.")],
    site: Annotated[
        str | None, typer.Option(metavar="NAME", help="Default: the name of its data.")
    ] = None,
    out: NewFolder = None,
    **flags: Any,
) -> None:
    """Solve a run's closed form again with one more site, which may bring new classes."""
    from simulations.membership import with_site

    _show(api.start_with(with_site(RunFolder(path.absolute()), data, site, given(flags)), out))


@app.command()
def predict(
    path: StoredModel,
    inputs: Annotated[
        list[Path],
        typer.Argument(metavar="INPUT...", help="Images, folders of them, npz files or tables."),
    ],
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.csv", help="A new file. Default: standard output.")
    ] = None,
    refer: Refer = None,
    model: OwnModel = None,
    site: Site = None,
    harmonise: Harmonise = False,
) -> None:
    """Classify new examples: a row each with the class, its confidence and more."""
    if out and out.exists():
        raise exists_error(out)
    from simulations.usage.predict import predict

    predict(path, inputs, refer, out, _factory(model), site, harmonise)


@app.command()
@_data_flags
def evaluate(
    path: StoredModel,
    dataset_: Annotated[
        str | None, typer.Argument(metavar="[DATA]", help="As --dataset. Default: the run's own.")
    ] = None,
    split: Annotated[
        Literal["train", "val", "test"] | None,
        typer.Option(
            help="Default: the test split, or without one, all rows that are new to the model."
        ),
    ] = None,
    refer: Refer = None,
    model: OwnModel = None,
    site: Site = None,
    harmonise: Harmonise = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, with all digits.")] = False,
    **flags: Any,
) -> None:
    """Score a model on labelled data."""
    from simulations.usage.evaluate import evaluate

    values = given(flags) | given({"dataset": dataset_})
    evaluate(path, values, split, refer, as_json, _factory(model), site, harmonise)


@app.command()
@_data_flags
def explain(
    path: StoredModel,
    inputs: Annotated[
        list[Path] | None, typer.Argument(metavar="[INPUT...]", help="As for predict.")
    ] = None,
    bit: Annotated[int, typer.Option(metavar="N", min=0, help="Whose edges to draw.")] = 0,
    out: Annotated[
        Path | None, typer.Option(metavar="FILE.html", help="Default: explain.html in DIR.")
    ] = None,
    model: OwnModel = None,
    **flags: Any,
) -> None:
    """Write a page of what a model has learned, and of why it classifies an input as it does."""
    if out and out.exists():
        raise exists_error(out)
    from simulations.usage.explain import explain

    explain(path, inputs or [], given(flags), bit, out, _factory(model))


@app.command()
def export(
    path: StoredModel,
    out: Annotated[Path, typer.Option(metavar="FILE.onnx", help="A new file.")],
    source_size: Annotated[
        str | None,
        typer.Option(
            metavar="WIDTHxHEIGHT",
            help="Take images of this size, and crop and resize them. Default: the model's size.",
        ),
    ] = None,
    model: OwnModel = None,
) -> None:
    """Write a model as ONNX, from raw pixels or table rows to class probabilities."""
    if out.exists():
        raise exists_error(out)
    from simulations.usage.export import export

    export(path, out, source_size, _factory(model))


def _factory(reference: str | None) -> Any:
    if not (reference and plugins.is_reference(reference)):  # a built-in model needs none
        return None
    return plugins.load(plugins.locate(reference))


@app.command()
def node_key(
    state: Annotated[Path, typer.Option(help="The state folder in its node config.")] = Path(
        "~/.fedkanecoc"
    ),
) -> None:
    """Print a deployed node's public key, for the other nodes to pin."""
    from clients.node_config import node_secret
    from fedkanecoc.privacy.masking import Party

    print(Party(node_secret(state.expanduser())).key.hex())


@app.command()
def report(path: Annotated[Path, typer.Argument(metavar="DIR")]) -> None:
    """Show a finished run's scores, and write its report.html again."""
    from simulations.reports.run_page import write_run_page

    folder = RunFolder(path.absolute())
    write_run_page(folder, folder.result())
    show_result(folder)
    plain_console().print(f"Report: {folder.path / 'report.html'}")


def main() -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # clean up as after Ctrl-C
    reuse_freed_memory()
    collect_garbage_seldom()
    escape_unprintable()
    if sys.argv[1:2] == ["run"]:
        compile_ahead()
    try:
        app(with_bare_flags_true(sys.argv[1:]))
    except (RunError, OSError, MemoryError) as error:
        plain_console(stderr=True).print(f"Error: {str(error) or 'out of memory'}")
        _exit_now(1)
    except SystemExit as stop:
        if stop.code == 130:
            plain_console(stderr=True).print("Interrupted.")
            _exit_now(130)
        raise


def _exit_now(code: int) -> None:
    """A normal exit would wait for the threads of clients that are still training."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(code)
