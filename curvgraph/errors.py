"""The one exception that curvgraph raises for input it cannot work with."""

from numbers import Integral


class CurvgraphError(ValueError):
    """Bad input, or a result that cannot be trusted. The message gives cause and remedy."""


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ") if lines else type(error).__name__


def require_integer(name: str, value: object, minimum: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < minimum:
        raise CurvgraphError(f"{name} is {value!r}: give a whole number, {minimum} or more.")
    return int(value)
