"""The commands that run a model: `profile`, and one for each kind of run that declares its own."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any

import typer

import curvgraph as cg
from curvgraph.kinds import Command, Kind
from curvgraph.models.checkpoints import checkpoints_in, is_model_folder
from curvgraph.options.declaring import takes_options
from curvgraph.parallel import world_size
from curvgraph.profiling import PROFILE
from curvgraph.profiling.options import ProfileOptions
from curvgraph_cli.flags import DryRun, with_flags

Model = Annotated[
    str, typer.Argument(metavar="MODEL", help="A hub name, a folder or a Trainer checkpoint.")
]


@with_flags(ProfileOptions, cg.GraphSpec)
def profile(
    context: typer.Context,
    models: Annotated[
        list[str],
        typer.Argument(
            metavar="MODEL...",
            help="A hub name or a folder. A training run's folder, or several of its checkpoints, "
            "give curvature over steps.",
        ),
    ],
    text: Annotated[
        list[str] | None,
        typer.Option(help="A text to profile. May be repeated.", rich_help_panel="Data"),
    ] = None,
    dry_run: DryRun = False,
    **options: Any,
) -> None:
    """Measure the curvature of every attention head, and write tables, figures and a page."""
    options = _explicit_options(context, options)
    if text:
        if "data" in options:
            raise cg.CurvgraphError("Both --data and --text are given: keep one.")
        options |= {"data": text, "text_column": None if options.get("template") else "1"}
    spec_names = [field.name for field in fields(cg.GraphSpec) if field.name in options]
    if spec_names:
        options["spec"] = cg.GraphSpec(**{name: options.pop(name) for name in spec_names})
    options["distributed"] = True
    first_path = Path(models[0]).expanduser()
    for other in models[1:]:
        if os.path.isfile(other) or (" " in other.strip() and not os.path.exists(other)):
            flag = "--data" if os.path.isfile(other) else "--text"
            raise cg.CurvgraphError(f"{other[:60]!r} is not a model: give it with {flag}.")
    if dry_run:
        checkpoints = [] if is_model_folder(first_path) else checkpoints_in(first_path)
        model = checkpoints[0] if checkpoints else models[0]
        _preview(PROFILE, "curvgraph.profiling.run:preview", model, options)
    elif len(models) > 1:
        _run(partial(cg.profile_checkpoints, models), str(first_path.parent), options)
    elif not is_model_folder(first_path) and checkpoints_in(first_path):
        _run(partial(cg.profile_checkpoints, first_path), models[0], options)
    else:
        _run(partial(cg.profile, models[0]), models[0], options)


def command_of(kind: Kind, command: Command) -> Callable[..., None]:
    """The function behind `curvgraph NAME MODEL`, with a flag for each of the kind's options."""

    @with_flags(kind.options)
    def run_model(
        context: typer.Context, model: Model, dry_run: DryRun = False, **options: Any
    ) -> None:
        options = _explicit_options(context, options)
        if dry_run:
            return _preview(kind, command.preview, model, options)
        if world_size() > 1 and not command.runs_on_several_processes:
            raise cg.CurvgraphError(
                f"{command.name} runs in one process: start it without torchrun."
            )
        if hasattr(kind.options, "distributed"):
            options["distributed"] = True
        _run(partial(resolve_name(command.function), model), model, options)

    run_model.__name__, run_model.__doc__ = command.name, command.help
    return run_model


def _explicit_options(context: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options on the command line. A resumed run takes the others from its record."""
    return {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name).name != "DEFAULT"
    }


def _preview(kind: Kind, function: str, model: Any, options: dict[str, Any]) -> None:
    """Print what --dry-run shows. `function` names the kind's preview, as `module:name`."""
    from curvgraph.runs.entry import resumed_options

    preview = takes_options(kind.options, partial(resumed_options, kind))(resolve_name(function))
    print("\n".join(preview(model, **options)))


def _run(command: Callable[..., Any], name: str, options: dict[str, Any]) -> None:
    """Run a command and print its summary. By default its folder is named after `name`."""
    from curvgraph.runs.folder import output_folder

    folder = output_folder(options.get("out"), name, resume="resume" in options)
    is_first_process = os.environ.get("RANK", "0") == "0"
    try:
        result = command(**options | {"out": folder, "progress": True})
    except KeyboardInterrupt:
        if is_first_process and folder.exists():
            flags = f"--out {shlex.quote(str(folder))} --resume"
            if "overwrite" in options:
                flags += " in place of --overwrite"
            print(f"Interrupted. To go on, repeat it with {flags}", file=sys.stderr)
        raise
    if is_first_process:
        result._summary().print(folder)
