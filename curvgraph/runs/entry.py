"""What every public function that makes a run does before and after its own work."""

import warnings
from collections.abc import Callable, Mapping
from contextvars import ContextVar
from functools import partial, wraps
from itertools import product
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from curvgraph.errors import CurvgraphWarning
from curvgraph.kinds import KINDS, Kind
from curvgraph.options.declaring import takes_options
from curvgraph.options.recording import restored_options
from curvgraph.runs.commits import once_committed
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
    with_arguments = takes_options(options_class, partial(resumed_options, kind))
    return lambda function: warn_of_notes(with_arguments(function))


def resumed_options(kind: Kind, options_class: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the options of the run that a call's `arguments` resume, or none for a new run."""
    if not (arguments.get("resume") and arguments.get("out")):
        return {}
    folder = Path(arguments["out"]).expanduser()
    # One function may make several kinds of run, which then share its options.
    kinds = [kind, *(other for other in KINDS.values() if other.options is kind.options)]
    # Work in progress comes first, since it may be about to replace a finished run.
    for place, stored_kind in product((f"{UNFINISHED}/", ""), kinds):
        record_file = once_committed(folder, place + stored_kind.record_file)
        stored = None if record_file is None else find_record(record_file.parent, stored_kind)
        if stored is not None:
            return restored_options(stored_kind.options_in(stored), options_class)
    return {}


def warn_of_notes(function: Callable[Parameters, AnyResult]) -> Callable[Parameters, AnyResult]:
    """Make a function warn of the notes that bear on its result.

    If one run calls another, only the outer one warns.
    """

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
