"""The entry point. Commands import the library only when they run, so --help is instant."""

import io
import os
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

import curvgraph
from curvgraph_cli.compare import compare
from curvgraph_cli.export import export
from curvgraph_cli.finetune import finetune
from curvgraph_cli.plot import plot
from curvgraph_cli.probe import probe
from curvgraph_cli.profile import profile

app = typer.Typer(add_completion=False, context_settings={"help_option_names": ["-h", "--help"]})
app.command()(profile)
app.command()(finetune)
app.command()(probe)
app.command()(compare)
app.command()(plot)
app.command()(export)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"curvgraph {curvgraph.__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    """Exact Ollivier-Ricci curvature of the attention in HuggingFace models."""


def _quiet_libraries() -> None:
    """Their load reports would bury our one line. Setting the variables brings them back."""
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
        return int(app(arguments, prog_name="curvgraph", standalone_mode=False) or 0)
    except curvgraph.CurvgraphError as error:
        return _fail(str(error), 1)
    except typer.TyperException as error:
        return _fail(f"{error.format_message()} See --help.", 2)


def _fail(message: str, status: int) -> int:
    print("error:", " ".join(message.splitlines()), file=sys.stderr)
    return status
