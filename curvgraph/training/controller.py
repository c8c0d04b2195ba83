"""Feedback from the measured curvature to the penalty's weight."""

import math
from dataclasses import dataclass

# A target that is out of reach must not push the task out of the loss.
MAX_WEIGHT = 20.0
_PROPORTIONAL = 4.0
_INTEGRAL = 0.02
_SMOOTHING = 0.5
_SHIFT_SMOOTHING = 0.25


@dataclass
class Controller:
    """A proportional-integral controller. A positive weight pushes curvature down."""

    target: float
    integral: float = 0.0
    error: float = 0.0
    shift: float = 0.0  # how much higher curvature is without dropout, which the target means

    @property
    def weight(self) -> float:
        return _clamp(self.integral + _PROPORTIONAL * self.error)

    def observe(self, curvature: float, without_dropout: float = math.nan) -> None:
        # Curvature has no lower bound, and one wild edge must not swing the weight.
        if math.isfinite(without_dropout):
            self.shift += _SHIFT_SMOOTHING * (_clamp(without_dropout - curvature, 0.5) - self.shift)
        error = _clamp(curvature + self.shift - self.target, 1.0)
        self.error += _SMOOTHING * (error - self.error)
        # Steps grow with the weight: what a task needs spans orders of magnitude.
        self.integral = _clamp(self.integral + _INTEGRAL * error * (1 + abs(self.integral)))


def _clamp(value: float, limit: float = MAX_WEIGHT) -> float:
    return max(-limit, min(value, limit))
