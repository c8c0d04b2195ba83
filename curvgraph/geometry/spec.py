"""The choices that turn an attention map into a graph."""

from dataclasses import dataclass
from numbers import Real
from typing import Literal, get_args

from curvgraph.errors import CurvgraphError, require_integer

Length = Literal["inverse", "log", "hop"]
Measure = Literal["rows", "symmetric"]


@dataclass(frozen=True, kw_only=True)
class GraphSpec:
    """How an attention map A becomes a graph with weights W = (A + Aᵀ)/2.

    Attributes:
        length: An edge's length: 1/W (`"inverse"`), 1 - ln W (`"log"`) or 1 (`"hop"`).
        measure: A token's mass follows its row of A (`"rows"`) or of W (`"symmetric"`).
        laziness: The share of a token's mass that stays on it, besides its self-attention.
        min_weight: Pairs with a weight above this are edges.
        top_k: Keep only edges among the k heaviest of either end. Ties are all kept.
        drop_special: Remove the special tokens and renormalise the rows.
    """

    length: Length = "inverse"
    measure: Measure = "rows"
    laziness: float = 0.0
    min_weight: float = 1e-9
    top_k: int | None = None
    drop_special: bool = False

    def __post_init__(self) -> None:
        for name, choices in (("length", get_args(Length)), ("measure", get_args(Measure))):
            if (value := getattr(self, name)) not in choices:
                raise CurvgraphError(f"{name} is {value!r}: choose from {', '.join(choices)}.")
        # Stored as plain Python numbers, so that a spec can always be written as JSON.
        for name in ("laziness", "min_weight"):
            object.__setattr__(self, name, require_fraction(name, getattr(self, name)))
        if self.top_k is not None:
            object.__setattr__(self, "top_k", require_integer("top_k", self.top_k, 1))
        object.__setattr__(self, "drop_special", bool(self.drop_special))


def require_fraction(name: str, value: object) -> float:
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        raise CurvgraphError(f"{name} is {value!r}: give a number from 0 to 1.")
    return float(value)


DEFAULT_SPEC = GraphSpec()
