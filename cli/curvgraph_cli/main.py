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
from curvgraph_cli.stored import compare, export, methods, plot

# The names that other tools give to our flags, and ours for each.
_FLAGS_OF_OTHER_TOOLS = {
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
# typer does not export this class. It is click's in older releases, and a private copy in newer.
_UsageError: Any = typer.BadParameter.__base__


class _PlainSwitches:
    """Keeps typer from showing a switch in the help as if it took a value of type <bool>."""

    def get_params(self, ctx: Any) -> Any:
        parameters = super().get_params(ctx)  # type: ignore[misc]
        for parameter in parameters:
            if getattr(parameter, "is_flag", False):
                parameter.metavar = ""
        return parameters


class _Group(_PlainSwitches, TyperGroup): ...


class _Command(_PlainSwitches, TyperCommand):
    """A command that explains common mistakes in its flags, and names the flag of a bad option."""

    def parse_args(self, ctx: Any, args: list[str]) -> Any:
        before_double_dash = takewhile(lambda word: word != "--", args)
        typed_flags = [word.partition("=")[0] for word in before_double_dash]
        known_flags = {flag for parameter in self.params for flag in parameter.opts}
        if typed_flags.count("--text-column") > 1:
            raise curvgraph.CurvgraphError(
                "--text-column is given twice: name a pair's second text with --pair-column, or "
                "join several columns with --template."
            )
        for flag in typed_flags:
            meant = _FLAGS_OF_OTHER_TOOLS.get(flag.replace("_", "-"))
            if flag not in known_flags and meant in known_flags:
                raise typer.BadParameter(f"it is called {meant} here.", param_hint=flag)
        return super().parse_args(ctx, _with_header_as_a_switch(args))

    def invoke(self, ctx: Any) -> Any:
        try:
            return super().invoke(ctx)
        except OptionError as error:
            flags = {parameter.name: parameter.opts[0] for parameter in self.params}
            return _fail(f"{flags.get(error.name, error.name)} {error.problem}", status=2)


def _with_header_as_a_switch(words: list[str]) -> list[str]:
    """Rewrite `--header yes` and `--header no`, also with `=`, as --header and --no-header."""
    switches = {"yes": "--header", "no": "--no-header"}
    rewritten: list[str] = []
    for word in words:
        flag, _, value = word.partition("=")
        if rewritten and rewritten[-1] == "--header" and word in switches:
            rewritten[-1] = switches[word]
        elif flag == "--header" and value in switches:
            rewritten.append(switches[value])
        else:
            rewritten.append(word)
    return rewritten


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
    kind_commands = [command_of(kind, kind.command) for kind in KINDS.values() if kind.command]
    commands: list[Callable[..., None]] = [
        profile,
        *kind_commands,
        compare,
        plot,
        export,
        methods,
        graph,
        samples,
    ]
    for command in commands:
        app.command(cls=_Command)(command)
    return app


def _quiet_libraries() -> None:
    """Silence the libraries' loading messages, which would hide ours.

    A user who sets these environment variables gets the messages back.
    """
    for library in ("TRANSFORMERS", "DATASETS", "HF_HUB"):
        os.environ.setdefault(f"{library}_VERBOSITY", "error")
    if not sys.stderr.isatty():
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    os.environ.setdefault("HF_DATASETS_DISABLE_PROGRESS_BARS", "1")


def main(arguments: Sequence[str] | None = None) -> int:
    _quiet_libraries()
    if isinstance(sys.stdout, io.TextIOWrapper):  # The terminal may be unable to show a name.
        sys.stdout.reconfigure(errors="backslashreplace")
    arguments = (sys.argv[1:] if arguments is None else arguments) or ["--help"]
    try:
        # A command prints each of these warnings among its notes.
        with warnings.catch_warnings(action="ignore", category=curvgraph.CurvgraphWarning):
            app = make_app()
            status = app(arguments, prog_name="curvgraph", standalone_mode=False)
            return int(status or 0)
    except curvgraph.CurvgraphError as error:
        return _fail(str(error), status=1)
    except _UsageError as error:
        return _fail(f"{error.format_message()} See --help.", status=2)


def _fail(message: str, status: int) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return status
