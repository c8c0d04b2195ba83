"""The entry point. Commands import the library only when they run, so --help is instant."""

import io
import os
import sys
import warnings
from collections.abc import Callable, Sequence
from itertools import takewhile
from typing import Annotated, Any

import typer
from typer.core import TyperCommand, TyperGroup

import curvgraph
from curvgraph.errors import OptionError
from curvgraph.kinds import KINDS
from curvgraph_cli.networks import graph
from curvgraph_cli.runs import command_of, profile
from curvgraph_cli.sample_data import samples
from curvgraph_cli.stored import compare, export, plot

# What other tools call our flags.
_USUAL_FLAGS = {
    "--lr": "--learning-rate",
    "--bs": "--batch-size",
    "--per-device-train-batch-size": "--batch-size",
    "--num-train-epochs": "--epochs",
    "--gradient-accumulation-steps": "--accumulate",
    "--max-new-tokens": "--generate",
    "--max-seq-length": "--max-length",
    "--output-dir": "--out",
    "-o": "--out",
}
# typer does not export it: it is click's class in older releases, and a private copy in newer ones.
_UsageError: Any = typer.BadParameter.__base__


class _PlainSwitches:
    """typer would show a switch in the help as if it took a value of type <bool>."""

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for own in parameters:
            own.metavar = "" if getattr(own, "is_flag", False) else own.metavar
        return parameters


class _Group(_PlainSwitches, TyperGroup): ...


class _Command(_PlainSwitches, TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        given = [word.partition("=")[0] for word in takewhile("--".__ne__, args)]
        own = {flag for parameter in self.params for flag in parameter.opts}
        if given.count("--text-column") > 1:
            raise curvgraph.CurvgraphError(
                "--text-column is given twice: name a pair's second text with --pair-column, or "
                "join several columns with --template."
            )
        for flag in given:
            if flag not in own and (meant := _USUAL_FLAGS.get(flag.replace("_", "-"))) in own:
                raise typer.BadParameter(f"it is called {meant} here.", param_hint=flag)
        return super().parse_args(ctx, _with_header_as_a_switch(args))

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            flags = {own.name: own.opts[0] for own in self.params}
            return _fail(f"{flags.get(error.name, error.name)} {error.problem}", 2)


def _with_header_as_a_switch(words: list[str]) -> list[str]:
    """--header may be followed by yes or no."""
    switches = {"yes": "--header", "no": "--no-header"}
    spelled: list[str] = []
    for word in words:
        flag, _, value = word.partition("=")
        if spelled[-1:] == ["--header"] and word in switches:
            spelled[-1] = switches[word]
        else:
            spelled.append(switches.get(value, word) if flag == "--header" else word)
    return spelled


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"curvgraph {curvgraph.__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact Ollivier-Ricci curvature of the attention in HuggingFace models."""


def make_app() -> typer.Typer:
    app = typer.Typer(
        cls=_Group, add_completion=False, context_settings={"help_option_names": ["-h", "--help"]}
    )
    app.callback()(_root)
    of_kinds = [command_of(kind, kind.command) for kind in KINDS.values() if kind.command]
    commands: list[Callable[..., None]] = [
        profile,
        *of_kinds,
        compare,
        plot,
        export,
        graph,
        samples,
    ]
    for command in commands:
        app.command(cls=_Command)(command)
    return app


def _quiet_libraries() -> None:
    """Their loading messages would hide ours. Setting these variables brings them back."""
    for library in ("TRANSFORMERS", "DATASETS", "HF_HUB"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")


def main(arguments: Sequence[str] | None = None) -> int:
    _quiet_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name that the terminal cannot show.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        # A command prints each of these among its notes.
        with warnings.catch_warnings(action="ignore", category=curvgraph.CurvgraphWarning):
            return int(make_app()(arguments, prog_name="curvgraph", standalone_mode=False) or 0)
    except curvgraph.CurvgraphError as error:
        return _fail(str(error), 1)
    except _UsageError as error:
        return _fail(f"{error.format_message()} See --help.", 2)


def _fail(message: str, status: int) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return status
