"""What every public function that makes a run does before and after its own work."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from curvgraph.errors import CurvgraphWarning
from curvgraph.kinds import Kind
from curvgraph.options.declaring import takes
from curvgraph.options.recording import restored_options
from curvgraph.runs.records import UNFINISHED, find_record
from curvgraph.runs.result import Result

Parameters = ParamSpec("Parameters")
Configured = TypeVar("Configured")
AnyResult = TypeVar("AnyResult", bound=Result)

_is_inside_a_run = ContextVar("is_inside_a_run", default=False)


def entry_point(
    kind: Kind, options_class: Callable[Parameters, Configured]
) -> Callable[[Callable[[Configured], AnyResult]], Callable[Parameters, AnyResult]]:
    """Turn a function of a kind's options into the public function that takes them as arguments.

    A resumed run takes the options that are not given from its record, and the notes that bear on
    the result become warnings.
    """
    with_arguments = takes(options_class, partial(resumed_options, kind))
    return lambda function: warning_of_notes(with_arguments(function))


def resumed_options(kind: Kind, options_class: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the run that the `given` ones resume. Empty if they resume none."""
    if not (given.get("resume") and given.get("out")):
        return {}
    folder = Path(given["out"]).expanduser()
    # Work in progress comes first, since it may be about to replace a finished run.
    for place in (folder / UNFINISHED, folder):
        if (stored := find_record(place, kind)) is not None:
            return restored_options(kind.options_in(stored), options_class)
    return {}


def warning_of_notes(function: Callable[Parameters, AnyResult]) -> Callable[Parameters, AnyResult]:
    """Warn of the notes that bear on a result. A run that calls another speaks for both."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> AnyResult:
        token = _is_inside_a_run.set(True)
        try:
            result = function(*args, **kwargs)
        finally:
            _is_inside_a_run.reset(token)
        if not _is_inside_a_run.get():
            for message in result._warnings():
                warnings.warn(message, CurvgraphWarning, stacklevel=2)
        return result

    return call
