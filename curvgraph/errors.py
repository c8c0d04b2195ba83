"""The exceptions that curvgraph raises for input it cannot work with."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any


class CurvgraphError(ValueError):
    """Bad input, or a result that cannot be trusted. The message gives the cause and the remedy.

    Example:
        >>> try:
        ...     cg.GraphSpec(laziness=2)
        ... except cg.CurvgraphError as error:
        ...     print(error)
        laziness is 2: give a number from 0 to 1.
    """


class CurvgraphWarning(UserWarning):
    """Something that bears on a result, such as inputs that were truncated or skipped.

    Example:
        >>> import warnings
        >>> with warnings.catch_warnings(record=True, action="always") as caught:
        ...     report = cg.profile(name, ["It rained.", ""])
        >>> [str(w.message) for w in caught if w.category is cg.CurvgraphWarning][0][:23]
        'Skipped 1 of the inputs'
    """


class OptionError(CurvgraphError):
    """A bad value of one option. The command line shows the option's name as a flag."""

    def __init__(self, name: str, value: object, remedy: str) -> None:
        super().__init__(name, value, remedy)
        self.name = name
        self.problem = f"is {value!r}: {remedy}."

    def __str__(self) -> str:
        return f"{self.name} {self.problem}"


class FolderInUseError(CurvgraphError):
    """Another command is still writing to a run's folder."""

    def __init__(self, folder: object) -> None:
        super().__init__(folder)

    def __str__(self) -> str:
        return (
            f"{self.args[0]} is in use by a command that is still running: wait for it, or stop it."
        )


class TooLongError(CurvgraphError):
    """An input is past curvgraph's limit. This stops a run, while other faults skip the input."""


def first_line(error: BaseException) -> str:
    """Shorten another library's error so that it fits inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0].rstrip(". ")[:200] if lines else type(error).__name__


@contextmanager
def reraise_as_user_error(problem: str, remedy: str, errors: Any = Exception) -> Iterator[None]:
    """Turn another library's error, or one in a user's code, into one line of ours."""
    try:
        yield
    except CurvgraphError:
        raise
    except errors as error:
        raise CurvgraphError(f"{problem} ({first_line(error)}): {remedy}.") from error


def import_extra(module: str, purpose: str, extra: str, where: str = "") -> Any:
    """Import a package that only an extra installs."""
    remedy = f"in the curvgraph checkout, run pip install '.[{extra}]'{where}"
    package, _, _ = module.partition(".")
    with reraise_as_user_error(f"{purpose} needs the {package} package", remedy, ImportError):
        return import_module(module)


def data_changed(difference: str) -> CurvgraphError:
    """Make the error for data that is no longer what a run began with."""
    return CurvgraphError(
        f"The data has changed since the run began ({difference}): "
        "put it back, or pass --overwrite."
    )
