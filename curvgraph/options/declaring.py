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
    panel: str | None = None  # of --help; without one, the option is for Python alone
    low: float | None = None
    high: float | None = None
    exclusive: bool = False  # the bounds themselves are not allowed
    read: Callable[[str, Any], Any] | None = None  # checks and converts any other kind of value
    shown: str | None = None  # the default in words
    # By default a run records an option. When it is resumed, it takes the option from that record
    # if it is not given, and refuses another value. The next four make exceptions.
    is_recorded: bool = True
    may_change: bool = False
    compared_by: str | None = None  # what a resumed run compares in place of the value
    given_again: bool = False  # It names code, an object or the machine, which no record holds.
    write: Callable[[Any], Any] | None = None  # turns a value into what the record stores
    flag: str | None = None  # if it is not the option's name
    flag_type: Any = None  # if it is not the option's type
    metavar: str | None = None
    has_escapes: bool = False  # on the command line, \n and \t are a line break and a tab


def option(default: Any, help: str = "", panel: str | None = None, **details: Any) -> Any:
    """A dataclass field for an option. The details are those of `Option`."""
    return field(default=default, metadata={Option: Option(help, panel, **details)})


def declared(option_field: Field[Any]) -> Option:
    details: Option = option_field.metadata.get(Option, Option())
    return details


def plain_type(annotation: Any) -> Any:
    """The bool, int, float or Literal that an annotation stands for, beside None. Else None."""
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
        is_fraction = kind in (int, float) and isinstance(value, str)  # such as 4/255
        if not isinstance(value, bool):
            read = _validator(kind, bounds.low, bounds.high, bounds.exclusive)
            return read(float(Fraction(value)) if is_fraction else value)
    except (ValueError, ArithmeticError):
        pass
    raise OptionError(name, value, _valid_values(kind, bounds))


@cache
def _validator(kind: Any, low: Any, high: Any, exclusive: bool) -> Callable[[Any], Any]:
    if kind in (int, float):
        limits: Any = {"gt": low, "lt": high} if exclusive else {"ge": low, "le": high}
        finite: Any = {"allow_inf_nan": False} if kind is float else {}
        kind = Annotated[kind, pydantic.Field(**limits, **finite)]
    return pydantic.TypeAdapter(kind).validate_python


def _valid_values(kind: Any, bounds: Option) -> str:
    if kind not in (int, float):
        choices = ", ".join(map(str, get_args(kind)))
        return "give true or false" if kind is bool else f"choose from {choices}"
    number, low, high = "whole number" if kind is int else "number", bounds.low, bounds.high
    if low is None:
        return f"give a finite {number}"
    if high is None:
        return f"give a {number} " + (
            f"above {low:.10g}" if bounds.exclusive else f"of {low:.10g} or more"
        )
    span = f"between {low:.10g} and" if bounds.exclusive else f"from {low:.10g} to"
    return f"give a {number} {span} {high:.10g}"


def _read(name: str, own: Field[Any], value: Any) -> Any:
    details = declared(own)
    if value is None and own.default is None:
        return None
    if details.read is not None:
        return details.read(name, value)
    if isinstance(own.default, tuple) and isinstance(value, list):  # JSON has no tuples.
        return tuple(value)
    kind = plain_type(own.type) or plain_type(type(own.default))
    return value if kind is None else _converted(name, value, kind, details)


@dataclass(frozen=True)
class Options:
    """A group of options. Each is checked and converted when the group is made."""

    def __post_init__(self) -> None:
        for own in fields(self):
            object.__setattr__(self, own.name, _read(own.name, own, getattr(self, own.name)))


def configure(kind: type[Configured], name: str, given: Mapping[str, Any]) -> Configured:
    """Make a variant or a probe from options that are given by name, as values or shell words."""
    known = {own.name: own for own in fields(kind) if own.init}  # type: ignore[arg-type]
    values = {}
    for key, value in given.items():
        if (own := known.get(key.replace("-", "_"))) is None:
            choices = f"choose from {', '.join(known)}" if known else "it takes none"
            raise CurvgraphError(f"{name} has no option {key!r}: {choices}.")
        values[own.name] = _read(f"{own.name} of {name}", own, value)
    for key, own in known.items():
        if key not in values and own.default is own.default_factory is MISSING:
            raise CurvgraphError(f"{name} needs its option {key}: give it a value.")
    return kind(**values)


def options_of(configured: Any) -> dict[str, Any]:
    return {own.name: getattr(configured, own.name) for own in fields(configured) if own.init}


def documented(target: Any, group: Any = None) -> Any:
    """Replace `{options}` in a docstring by the help of each option. A class has its own."""
    lines = []
    for name in inspect.signature(group or target).parameters:
        details = declared((group or target).__dataclass_fields__[name])
        lines.append(
            f"{name}: {details.help}" + f" Default: {details.shown}." * bool(details.shown)
        )
    text = inspect.cleandoc(target.__doc__ or "")
    target.__doc__ = text.replace("{options}", "\n    ".join(lines))
    return target


def takes(
    group: Callable[Parameters, Configured],
    resumed: Callable[[Any, Mapping[str, Any]], Mapping[str, Any]] = lambda group, given: {},
) -> Callable[[Callable[[Configured], Returned]], Callable[Parameters, Returned]]:
    """Turn a function of one group of options into a function of the options themselves.

    `resumed` gives the options of the run that a call resumes. They fill in what it leaves out.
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
