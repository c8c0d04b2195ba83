"""What a measure is: its function, what that needs, and how its values pool."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from curvgraph.errors import CurvgraphError, reraise_as_user_error

Need = Literal["map", "mask", "edges", "values", "queries", "segments"]
# Only the built-in measures ask for these, which spare them a copy of each map.
BuiltInNeed = Literal["sums", "contractions", "formans"]
Pool = Literal["mean", "median", "min", "max", "sum"]


@dataclass(frozen=True)
class Measure:
    name: str
    function: Callable[..., Any]
    needs: tuple[Need | BuiltInNeed, ...]
    pool: Pool
    label: str  # its name in figures
    meaning: str = ""  # one plain sentence, which pages show beside it
    details: str = ""  # its definition, for the manual
    name_in_prose: str = ""  # its name in a sentence, if that is not `name` with spaces
    shown: bool = True  # It appears in figures and summaries, and not only in tables.
    is_vectorised: bool = False  # It takes all maps at once, which saves time on small ones.
    needs_an_answer: bool = False  # Without one, it has no value.

    def of_heads(self, by_need: Mapping[str, Any], shape: tuple[int, ...]) -> np.ndarray:
        """Return one value per head, pooled over its windows.

        `by_need` has the argument for each need, indexed by head and then by window.
        """
        arguments = [by_need[need] for need in self.needs]
        values = np.full(shape, np.nan)
        if self.is_vectorised:
            values = self.function(*arguments)
        elif all(argument is not None for argument in arguments):
            for head, window in np.ndindex(shape):
                if "edges" in self.needs and not len(by_need["edges"][head][window].pairs):
                    continue
                map_arguments = [argument[head][window] for argument in arguments]
                values[head, window] = self._measure_one_map(map_arguments)
        return pool_values(values.T, self.pool)

    def _measure_one_map(self, arguments: list[Any]) -> float:
        with reraise_as_user_error(f"The measure {self.name} failed", "make it return one number"):
            value = float(self.function(*arguments))
        if np.isinf(value):
            raise CurvgraphError(f"The measure {self.name} gave {value}: return NaN for no value.")
        return value


def pool_values(values: np.ndarray, pool: Pool) -> np.ndarray:
    """Pool each column over the rows that have a value. A column without any gives NaN."""
    if len(values) == 1:
        return np.asarray(values[0])
    if len(values) and np.isfinite(values).all():  # Masked arrays are slow.
        return np.asarray(getattr(np, pool)(values, axis=0))
    return np.asarray(getattr(np.ma, pool)(np.ma.masked_invalid(values), axis=0).filled(np.nan))
