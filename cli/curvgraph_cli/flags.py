"""Making a command's flags from the options that the library declares."""

import inspect
import re
from collections.abc import Callable
from dataclasses import MISSING, Field, fields
from typing import Annotated, Any, TypeVar

import typer

from curvgraph.options.declaring import declared, plain_type

Command = TypeVar("Command", bound=Callable[..., None])

DryRun = Annotated[
    bool,
    typer.Option(
        "--dry-run",
        help="Show what is read from the data, and stop. No weights are loaded, and nothing is "
        "written.",
        rich_help_panel="Data",
    ),
]

# The order of the panels in --help. That of a kind's own options goes where the empty name is.
_PANELS = ["Data", "Files", "Answers", "", "Curvature", "Attention", "Model", "Examples", "Output"]
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def with_flags(*groups: Any, only: str = "") -> Callable[[Command], Command]:
    """Give a command a flag for each option of the groups, or for `only` some, as `**options`."""
    chosen = [own for group in groups for own in fields(group) if declared(own).panel]
    chosen = [own for own in chosen if not only or own.name in only.split()]
    chosen.sort(key=lambda own: (_panel_rank(own), own.name != "data"))

    def decorate(command: Command) -> Command:
        *explicit, keywords = inspect.signature(command).parameters.values()
        del command.__annotations__[keywords.name]  # typer would take it for a flag of that name.
        vars(command)["__signature__"] = inspect.Signature([*explicit, *map(_parameter, chosen)])
        return command

    return decorate


def _panel_rank(option_field: Field[Any]) -> int:
    panel = declared(option_field).panel
    return _PANELS.index(panel if panel in _PANELS else "")


def _unescaped(value: Any) -> Any:
    """A shell passes \\n on as two characters."""
    if isinstance(value, list | tuple):
        return [_unescaped(own) for own in value]
    return value and re.sub(r"\\([nt\\])", lambda found: _ESCAPES[found[1]], value)


def _parameter(own: Field[Any]) -> inspect.Parameter:
    details = declared(own)
    flag = typer.Option(
        details.flag or f"--{own.name.replace('_', '-')}",
        help=details.help.partition(" From Python")[0],
        rich_help_panel=details.panel,
        show_default=details.shown or True,
        metavar=details.metavar,
        callback=_unescaped if details.has_escapes else None,
    )
    return inspect.Parameter(
        own.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=inspect.Parameter.empty if own.default is MISSING else own.default,
        annotation=Annotated[details.flag_type or plain_type(own.type) or str, flag],
    )
