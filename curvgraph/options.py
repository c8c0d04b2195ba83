"""The options of a variant or a probe, given as values from Python or as words from a shell."""

import math
from collections.abc import Mapping
from dataclasses import MISSING, Field, field, fields
from fractions import Fraction
from numbers import Integral, Real
from typing import Any, TypeVar

from curvgraph.errors import CurvgraphError

Number = TypeVar("Number", int, float)
Configured = TypeVar("Configured")

_TRUTH = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def bounded(default: Number, low: float, high: float = math.inf) -> Number:
    return field(default=default, metadata={"bounds": (low, high)})


def configure(kind: type[Configured], name: str, given: Mapping[str, Any]) -> Configured:
    """Make a dataclass from its options, each read as the type of its default."""
    known = {option.name: option for option in fields(kind) if option.init}  # type: ignore[arg-type]
    values = {}
    for key, value in given.items():
        if (option := known.get(key.replace("-", "_"))) is None:
            choices = f"choose from {', '.join(known)}" if known else "it takes none"
            raise CurvgraphError(f"{name} has no option {key!r}: {choices}.")
        values[option.name] = _read(name, option, value)
    for key, option in known.items():
        if key not in values and option.default is option.default_factory is MISSING:
            raise CurvgraphError(f"{name} needs its option {key}: give it a value.")
    return kind(**values)


def options_of(configured: Any) -> dict[str, Any]:
    return {f.name: getattr(configured, f.name) for f in fields(configured) if f.init}


def _read(name: str, option: Field[Any], given: Any) -> Any:
    kind = option.type if option.type in (bool, int, float) else type(option.default)
    if kind is bool:
        if (truth := _TRUTH.get(str(given).lower())) is None:
            raise CurvgraphError(f"{option.name} of {name} is {given!r}: give true or false.")
        return truth
    if kind not in (int, float):
        return given
    low, high = option.metadata.get("bounds", (-math.inf, math.inf))
    value = _as_number(given)
    if not (math.isfinite(value) and low <= value <= high and (kind is float or value % 1 == 0)):
        span = f" from {low:g}" * (low > -math.inf) + f" to {high:g}" * (high < math.inf)
        raise CurvgraphError(
            f"{option.name} of {name} is {given!r}: give a {'whole ' * (kind is int)}number{span}."
        )
    return int(value) if kind is int else float(value)


def _as_number(given: Any) -> float:
    """Budgets are often written as fractions, such as 4/255."""
    if isinstance(given, Real) and not isinstance(given, bool):
        return int(given) if isinstance(given, Integral) else float(given)
    try:
        return float(Fraction(given)) if isinstance(given, str) else math.nan
    except (ValueError, ZeroDivisionError, OverflowError):
        return math.nan
