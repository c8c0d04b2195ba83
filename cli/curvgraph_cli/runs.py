"""The commands that run a model: profile, finetune, probe and ablate."""

import os
import shlex
import sys
from collections.abc import Callable
from dataclasses import fields
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

import curvgraph as cg
from curvgraph.config import AblationOptions, FinetuneOptions, ProbeOptions, ProfileOptions
from curvgraph.models.checkpoints import checkpoints_in, is_model_folder
from curvgraph.parallel import world_size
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
    options = _given(context, options)
    if text:
        if "data" in options:
            raise cg.CurvgraphError("Both --data and --text are given: keep one.")
        options |= {"data": text, "text_column": None if options.get("template") else "1"}
    names = [field.name for field in fields(cg.GraphSpec) if field.name in options]
    if names:
        options["spec"] = cg.GraphSpec(**{name: options.pop(name) for name in names})
    options["distributed"] = True
    first = Path(models[0]).expanduser()
    for other in models[1:]:
        if os.path.isfile(other) or (" " in other.strip() and not os.path.exists(other)):
            flag = "--data" if os.path.isfile(other) else "--text"
            raise cg.CurvgraphError(f"{other[:60]!r} is not a model: give it with {flag}.")
    if dry_run:
        steps = [] if is_model_folder(first) else checkpoints_in(first)
        _preview("profile", steps[0] if steps else models[0], options)
    elif models[1:]:
        _run(partial(cg.profile_checkpoints, models), str(first.parent), options)
    elif not is_model_folder(first) and checkpoints_in(first):
        _run(partial(cg.profile_checkpoints, first), models[0], options)
    else:
        _run(partial(cg.profile, models[0]), models[0], options)


@with_flags(FinetuneOptions)
def finetune(context: typer.Context, model: Model, dry_run: DryRun = False, **options: Any) -> None:
    """Fine-tune a model while steering the curvature of its attention."""
    if dry_run:
        return _preview("finetune", model, _given(context, options))
    _run(partial(cg.finetune, model), model, _given(context, options))


@with_flags(ProbeOptions)
def probe(context: typer.Context, model: Model, dry_run: DryRun = False, **options: Any) -> None:
    """Measure robustness, calibration and the geometry of the representations."""
    if dry_run:
        return _preview("probe", model, _given(context, options))
    if world_size() > 1:
        raise cg.CurvgraphError("probe runs in one process: start it without torchrun.")
    _run(partial(cg.probe, model), model, _given(context, options))


@with_flags(AblationOptions)
def ablate(context: typer.Context, model: Model, dry_run: DryRun = False, **options: Any) -> None:
    """Rank the heads, remove them in that order, and measure what it costs."""
    if dry_run:
        return _preview("ablate", model, _given(context, options))
    _run(partial(cg.ablate, model), model, _given(context, options) | {"distributed": True})


def _given(context: Any, options: dict[str, Any]) -> dict[str, Any]:
    """The options on the command line. A resumed run takes the others from its record."""
    return {
        name: value
        for name, value in options.items()
        if context.get_parameter_source(name).name != "DEFAULT"
    }


def _preview(command: str, model: Any, options: dict[str, Any]) -> None:
    from curvgraph.previews import PREVIEWS

    print("\n".join(PREVIEWS[command](model, **options)))


def _run(command: Callable[..., Any], name: str, options: dict[str, Any]) -> None:
    from curvgraph.storage.run_folder import output_folder

    folder = output_folder(options.get("out"), name, "resume" in options)
    is_first = os.environ.get("RANK", "0") == "0"
    try:
        result = command(**options | {"out": folder, "progress": True})
    except KeyboardInterrupt:
        if is_first and folder.exists():
            flags = f"--out {shlex.quote(str(folder))} --resume"
            if "overwrite" in options:
                flags += " in place of --overwrite"
            print(f"Interrupted. To go on, repeat it with {flags}", file=sys.stderr)
        raise
    if is_first:
        result._summary().print(folder)
