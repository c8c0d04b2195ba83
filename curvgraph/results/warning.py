"""Python hears what the terminal hears: the notes that bear on a result become warnings."""

import re
import warnings
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from functools import wraps
from typing import ParamSpec, TypeVar

from curvgraph.errors import CurvgraphWarning
from curvgraph.results.result import Result

Parameters = ParamSpec("Parameters")
AnyResult = TypeVar("AnyResult", bound=Result)

# Any other note only says how the data was read, or helps to read the numbers.
_BEARS_ON_THE_RESULT = re.compile(
    "|".join(
        [
            # Inputs that were not read whole, or not for certain.
            r"had to be truncated|^Skipped \d|^In [\d,]+ of the inputs|^Training leaves out",
            "^Left out of |is its header;|is not UTF-8|^The sheet .* is read|is read as a table",
            "^These files of .* are not read|lists only|stands for no label",
            "^The predictions are not scored",
            # What the statistics rest on.
            "inputs count as|^In the given split|^Fewer than|^The inputs differ|^Graphs have",
            "^Length alone|cannot be tested|inputs have no |^Groups of fewer|^Each run has its own",
            "^Heads are matched by number|^Between kinds of model|^Some predictions never",
            # What was measured of the model.
            "half precision|maps have no edges|^Attention modules that form no map",
            "stack is left out|has no value for any map|which is not used|acts only in training",
        ]
    )
)
_is_inside_a_run = ContextVar("is_inside_a_run", default=False)


def warning_of_notes(function: Callable[Parameters, AnyResult]) -> Callable[Parameters, AnyResult]:
    """Warn of a result's notes. A run that calls another speaks for both."""

    @wraps(function)
    def call(*args: Parameters.args, **kwargs: Parameters.kwargs) -> AnyResult:
        token = _is_inside_a_run.set(True)
        try:
            result = function(*args, **kwargs)
        finally:
            _is_inside_a_run.reset(token)
        for message in () if _is_inside_a_run.get() else _warnings(result):
            warnings.warn(message, CurvgraphWarning, stacklevel=2)
        return result

    return call


def _warnings(result: Result) -> Iterator[str]:
    yield from filter(_BEARS_ON_THE_RESULT.search, result.run["notes"])
    yield from result._failures()
