"""Feedback from the measured curvature to the penalty's weight."""

from dataclasses import dataclass

# A target that is out of reach must not push the task out of the loss.
MAX_WEIGHT = 20.0
_PROPORTIONAL = 4.0
_INTEGRAL = 0.02
_SMOOTHING = 0.5


@dataclass
class Controller:
    """A proportional-integral controller. A positive weight pushes curvature down."""

    target: float
    integral: float = 0.0
    error: float = 0.0

    @property
    def weight(self) -> float:
        return _clamp(self.integral + _PROPORTIONAL * self.error)

    def observe(self, curvature: float) -> None:
        # Curvature has no lower bound, and one wild edge must not swing the weight.
        error = max(-1.0, min(curvature - self.target, 1.0))
        self.error += _SMOOTHING * (error - self.error)
        # Steps grow with the weight: what a task needs spans orders of magnitude.
        self.integral = _clamp(self.integral + _INTEGRAL * error * (1 + abs(self.integral)))


def _clamp(weight: float) -> float:
    return max(-MAX_WEIGHT, min(weight, MAX_WEIGHT))
