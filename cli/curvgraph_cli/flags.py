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

# The order of the panels in --help. A panel that is not listed goes where the empty name is.
_PANELS = ["Data", "Files", "Answers", "", "Curvature", "Attention", "Model", "Examples", "Output"]
_ESCAPES = {"n": "\n", "t": "\t", "\\": "\\"}


def with_flags(*groups: Any, only: str = "") -> Callable[[Command], Command]:
    """Give a command a flag for each option of the groups. It receives them as `**options`.

    `only` limits the flags to the options that it names, with spaces between them.
    """
    options = [option for group in groups for option in fields(group) if declared(option).panel]
    if only:
        options = [option for option in options if option.name in only.split()]
    options.sort(key=lambda option: (_panel_rank(option), option.name != "data"))

    def decorate(command: Command) -> Command:
        *explicit, keywords = inspect.signature(command).parameters.values()
        del command.__annotations__[keywords.name]  # typer would take it for a flag of that name.
        flags = map(_flag_parameter, options)
        vars(command)["__signature__"] = inspect.Signature([*explicit, *flags])
        return command

    return decorate


def _panel_rank(option_field: Field[Any]) -> int:
    panel = declared(option_field).panel
    return _PANELS.index(panel if panel in _PANELS else "")


def _unescaped(value: Any) -> Any:
    """Turn \\n, \\t and \\\\ into single characters, since a shell passes each on as two."""
    if isinstance(value, list | tuple):
        return [_unescaped(text) for text in value]
    if not value:
        return value
    return re.sub(r"\\([nt\\])", lambda escape: _ESCAPES[escape[1]], value)


def _flag_parameter(option_field: Field[Any]) -> inspect.Parameter:
    """The parameter from which typer makes an option's flag."""
    details = declared(option_field)
    command_line_help, _, _ = details.help.partition(" From Python")
    flag = typer.Option(
        details.flag or f"--{option_field.name.replace('_', '-')}",
        help=command_line_help,
        rich_help_panel=details.panel,
        show_default=details.shown or True,
        metavar=details.metavar,
        callback=_unescaped if details.has_escapes else None,
    )
    has_default = option_field.default is not MISSING
    return inspect.Parameter(
        option_field.name,
        inspect.Parameter.KEYWORD_ONLY,
        default=option_field.default if has_default else inspect.Parameter.empty,
        annotation=Annotated[details.flag_type or plain_type(option_field.type) or str, flag],
    )
