"""Feedback from the measured curvature to the penalty's weight."""

import math
from dataclasses import dataclass

# A target that is out of reach must not push the task out of the loss.
MAX_WEIGHT = 20.0
_PROPORTIONAL = 4.0
_INTEGRAL = 0.02
_SMOOTHING = 0.5
# A model that is slow to respond would wind up a weight that later carries it far past the target.
_MOST_ERROR_INTEGRATED = 0.2
_SHIFT_SMOOTHING = 0.25
# Moving curvature takes far more weight than holding it. So if curvature stays past the target,
# the controller lowers the weight.
_TREND_SMOOTHING = 0.1
_OVERSHOOT = 0.05
_RELEASE = 0.03


@dataclass
class Controller:
    """A proportional-integral controller. A positive weight pushes curvature down."""

    target: float
    integral: float = 0.0
    error: float = 0.0
    shift: float = 0.0  # what curvature gains without dropout, since the target is meant without
    trend: float = 0.0  # the error over about ten steps

    @property
    def weight(self) -> float:
        return _clamp(self.integral + _PROPORTIONAL * self.error)

    def observe(self, curvature: float, without_dropout: float = math.nan) -> None:
        # Curvature has no lower bound, and one extreme edge must not swing the weight.
        if math.isfinite(without_dropout):
            self.shift += _SHIFT_SMOOTHING * (_clamp(without_dropout - curvature, 0.5) - self.shift)
        error = _clamp(curvature + self.shift - self.target, 1.0)
        self.error += _SMOOTHING * (error - self.error)
        self.trend += _TREND_SMOOTHING * (error - self.trend)
        if abs(self.trend) > _OVERSHOOT and self.trend * self.integral < 0:
            self.integral *= 1 - _RELEASE
        # Steps grow with the weight: what a task needs spans orders of magnitude.
        step = _INTEGRAL * _clamp(self.error, _MOST_ERROR_INTEGRATED) * (1 + abs(self.integral))
        self.integral = _clamp(self.integral + step)


def _clamp(value: float, limit: float = MAX_WEIGHT) -> float:
    return max(-limit, min(value, limit))
