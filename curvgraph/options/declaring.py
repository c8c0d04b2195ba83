"""Declaring an option once, as a dataclass field with its default, help and valid values.

Python signatures, docstrings, command-line flags and checks are all made from these fields.
"""

import inspect
import os
import runpy
from collections.abc import Callable, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields
from fractions import Fraction
from functools import cache, wraps
from types import NoneType
from typing import Annotated, Any, Literal, ParamSpec, TypeVar, get_args, get_origin

import pydantic

from curvgraph.errors import CurvgraphError, OptionError, reraise_as_user_error

Parameters = ParamSpec("Parameters")
Configured = TypeVar("Configured")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Option:
    """What is declared about an option, besides its name, type and default."""

    help: str = ""
    panel: str | None = None  # its section in --help; without one, the option is for Python alone
    low: float | None = None
    high: float | None = None
    exclusive: bool = False  # the bounds themselves are not allowed
    read: Callable[[str, Any], Any] | None = None  # checks and converts any other kind of value
    shown: str | None = None  # the default in words
    # By default a run records an option. A resumed run takes the option from that record if it is
    # not given, and refuses another value. The next four fields make exceptions to this.
    is_recorded: bool = True
    may_change: bool = False
    compared_by: str | None = None  # what a resumed run compares in place of the value
    given_again: bool = False  # Never taken from the record: it names code, a device or an output.
    write: Callable[[Any], Any] | None = None  # turns a value into what the record stores
    flag: str | None = None  # the command-line flag, if that is not the option's name
    flag_type: Any = None  # the flag's type, if that is not the option's type
    metavar: str | None = None
    has_escapes: bool = False  # on the command line, \n and \t are a line break and a tab


def option(default: Any, help: str = "", panel: str | None = None, **details: Any) -> Any:
    """Make a dataclass field for an option. The details are those of `Option`."""
    return field(default=default, metadata={Option: Option(help, panel, **details)})


def declared(option_field: Field[Any]) -> Option:
    """Return what was declared about a field. A plain field has the defaults of `Option`."""
    details: Option = option_field.metadata.get(Option, Option())
    return details


def plain_type(annotation: Any) -> Any:
    """Return the bool, int, float or Literal that an annotation stands for, ignoring `| None`.

    For any other annotation, return None.
    """
    parts = [annotation]
    if NoneType in get_args(annotation):
        parts = [part for part in get_args(annotation) if part is not NoneType]
    is_plain = parts[0] in (bool, int, float) or get_origin(parts[0]) is Literal
    return parts[0] if is_plain and len(parts) == 1 else None


def checked(name: str, value: Any, kind: Any, low: Any = None, high: Any = None) -> Any:
    """Convert a value or a shell word to a bool, int, float or Literal, within the bounds."""
    return _converted(name, value, kind, Option(low=low, high=high))


def _converted(name: str, value: Any, kind: Any, bounds: Option) -> Any:
    if kind is bool and not isinstance(value, str):
        return bool(value)
    try:
        if not isinstance(value, bool):
            validate = _validator(kind, bounds.low, bounds.high, bounds.exclusive)
            is_numeric_text = kind in (int, float) and isinstance(value, str)
            # A text may hold a fraction, such as 4/255.
            return validate(float(Fraction(value)) if is_numeric_text else value)
    except (ValueError, ArithmeticError):
        pass
    raise OptionError(name, value, _describe_valid_values(kind, bounds))


@cache
def _validator(kind: Any, low: Any, high: Any, exclusive: bool) -> Callable[[Any], Any]:
    if kind in (int, float):
        limits: Any = {"gt": low, "lt": high} if exclusive else {"ge": low, "le": high}
        finite: Any = {"allow_inf_nan": False} if kind is float else {}
        kind = Annotated[kind, pydantic.Field(**limits, **finite)]
    return pydantic.TypeAdapter(kind).validate_python


def _describe_valid_values(kind: Any, bounds: Option) -> str:
    """Write the remedy for an invalid value."""
    if kind is bool:
        return "give true or false"
    if kind not in (int, float):
        choices = ", ".join(map(str, get_args(kind)))
        return f"choose from {choices}"
    noun = "whole number" if kind is int else "number"
    low, high = bounds.low, bounds.high
    if low is None:
        return f"give a finite {noun}"
    if high is None:
        if bounds.exclusive:
            return f"give a {noun} above {low:.10g}"
        return f"give a {noun} of {low:.10g} or more"
    if bounds.exclusive:
        return f"give a {noun} between {low:.10g} and {high:.10g}"
    return f"give a {noun} from {low:.10g} to {high:.10g}"


def _read_option(name: str, option_field: Field[Any], value: Any) -> Any:
    """Check and convert an option's value. An error calls the option by `name`."""
    details = declared(option_field)
    if value is None and option_field.default is None:
        return None
    if details.read is not None:
        return details.read(name, value)
    if isinstance(option_field.default, tuple) and isinstance(value, list):  # JSON has no tuples.
        return tuple(value)
    kind = plain_type(option_field.type) or plain_type(type(option_field.default))
    return value if kind is None else _converted(name, value, kind, details)


@dataclass(frozen=True)
class Options:
    """A group of options. Each is checked and converted when the group is made."""

    def __post_init__(self) -> None:
        for option_field in fields(self):
            name = option_field.name
            object.__setattr__(self, name, _read_option(name, option_field, getattr(self, name)))


def configure(kind: type[Configured], name: str, given: Mapping[str, Any]) -> Configured:
    """Make a variant or a probe from options that are given by name, as values or shell words."""
    all_fields = fields(kind)  # type: ignore[arg-type]
    known = {option_field.name: option_field for option_field in all_fields if option_field.init}
    values = {}
    for key, value in given.items():
        option_name = key.replace("-", "_")
        if option_name not in known:
            choices = f"choose from {', '.join(known)}" if known else "it takes none"
            raise CurvgraphError(f"{name} has no option {key!r}: {choices}.")
        values[option_name] = _read_option(f"{option_name} of {name}", known[option_name], value)
    for option_name, option_field in known.items():
        is_required = option_field.default is MISSING and option_field.default_factory is MISSING
        if is_required and option_name not in values:
            raise CurvgraphError(f"{name} needs its option {option_name}: give it a value.")
    return kind(**values)


def options_of(configured: Any) -> dict[str, Any]:
    """Return the options of a variant or a probe, by name."""
    return {
        option_field.name: getattr(configured, option_field.name)
        for option_field in fields(configured)
        if option_field.init
    }


def documented(target: Any, group: Any = None) -> Any:
    """Replace `{options}` in the target's docstring by the help of each option of `group`.

    Without a `group`, the target is itself a group of options.
    """
    if group is None:
        group = target
    lines = []
    for name in inspect.signature(group).parameters:
        details = declared(group.__dataclass_fields__[name])
        line = f"{name}: {details.help}"
        if details.shown:
            line += f" Default: {details.shown}."
        lines.append(line)
    text = inspect.cleandoc(target.__doc__ or "")
    target.__doc__ = text.replace("{options}", "\n    ".join(lines))
    return target


def takes_options(
    group: Callable[Parameters, Configured],
    resumed: Callable[[Any, Mapping[str, Any]], Mapping[str, Any]] = lambda group, given: {},
) -> Callable[[Callable[[Configured], Returned]], Callable[Parameters, Returned]]:
    """Turn a function of one group of options into a function of the options themselves.

    `resumed` returns the options of the run that a call resumes. Those fill in the options that the
    call leaves out.
    """

    def decorate(function: Callable[[Configured], Returned]) -> Callable[Parameters, Returned]:
        @wraps(function)
        def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> Returned:
            for name, value in resumed(group, kwargs).items():
                if kwargs.get(name) is None:
                    kwargs[name] = value
            return function(group(*args, **kwargs))

        returned = inspect.signature(function).return_annotation
        vars(call)["__signature__"] = inspect.signature(group).replace(return_annotation=returned)
        documented(call, group)
        return call

    return decorate


def run_user_file(path: str | os.PathLike[str]) -> None:
    """Run a Python file that the user named, which defines variants or measures."""
    with reraise_as_user_error(f"{path} cannot be run", "correct it"):
        runpy.run_path(os.path.expanduser(path), run_name="curvgraph_user_file")
