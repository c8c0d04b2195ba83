"""The form of a penalty: what is regularized, which way, and how hard."""

import math
from dataclasses import dataclass
from numbers import Real

import torch

from curvgraph.errors import CurvgraphError

DEFAULT_STRENGTHS = {"none": 0.0, "variance": 0.3, "curvature": 0.1, "curvature-variance": 1.0}
# Variance moves curvature the other way, and takes about three times the weight to move it as far.
_VARIANCE_GAIN = -3.0


@dataclass(frozen=True)
class Penalty:
    kind: str
    direction: str | None = None
    strength: float | None = None
    target: float | None = None
    axis: str = "queries"
    a: float = 1.0
    b: float | None = None

    def __post_init__(self) -> None:
        choices = {
            "kind": tuple(DEFAULT_STRENGTHS),
            "direction": (None, "raise", "lower"),
            "axis": ("queries", "total"),
        }
        for name, allowed in choices.items():
            if (value := getattr(self, name)) not in allowed:
                listed = ", ".join(filter(None, allowed))
                raise CurvgraphError(f"The {name} is {value!r}: choose from {listed}.")
        for name in ("strength", "target", "a", "b"):
            value = getattr(self, name)
            if value is not None and not (isinstance(value, Real) and math.isfinite(value)):
                raise CurvgraphError(f"The {name} is {value!r}: give a finite number.")
        if problem := self._contradiction():
            raise CurvgraphError(problem)

    def _contradiction(self) -> str | None:
        by_hand = self.direction is not None or self.strength is not None
        if self.kind == "none" and (by_hand or self.target is not None):
            return (
                "A direction, strength or target needs a regularizer: name one with --regularizer."
            )
        if self.target is not None:
            if self.kind == "curvature-variance":
                return "A target is a mean curvature: use the regularizer variance or curvature."
            if by_hand:
                return "A target sets the direction and the strength itself: leave them out."
            if self.target > 1:
                return f"The target is {self.target}, but curvature is at most 1: give a lower one."
        if self.strength is not None and self.strength < 0:
            return "The strength is negative: give its size, and choose the direction."
        if self.a <= 0 or (self.b is not None and self.b <= 0 and self.direction != "raise"):
            return "The penalty's logarithm needs a > 0 and b > 0: change them."
        return None

    @property
    def is_linear(self) -> bool:
        return self.kind == "curvature"

    def weight(self, against_curvature: float | None) -> float:
        """Positive to lower the regularized quantity. A controller passes its weight."""
        if against_curvature is not None:
            return against_curvature * (1.0 if self.kind == "curvature" else _VARIANCE_GAIN)
        strength = DEFAULT_STRENGTHS[self.kind] if self.strength is None else float(self.strength)
        return -strength if self.direction == "raise" else strength

    def of(self, value: torch.Tensor, weight: float) -> torch.Tensor:
        if self.is_linear:
            return weight * value
        if weight < 0:
            return -weight * torch.exp(-self.a * value + (self.b or 0.0))
        return weight * torch.log(self.a * value + (1.0 if not self.b or self.b < 0 else self.b))
