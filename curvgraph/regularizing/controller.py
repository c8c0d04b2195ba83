"""Feedback from the measured curvature to the penalty's weight.

A weight moves curvature at some speed, and how fast differs a thousandfold between models. So a
Kalman filter learns this model of the run, and the weight is the one that arrives in time:

    curvature += pace * (drift - response * push)

`push` is the weight as the optimizer's momentum passes it on, and `pace` is the learning rate as a
share of its peak.
"""

import math
from dataclasses import dataclass, field

import numpy as np

# A target that is out of reach must not push the task out of the loss.
MAX_WEIGHT = 20.0

# The filter's unknowns. The gap is what held-out curvature has more than that of a training pass.
_CURVATURE, _DRIFT, _RESPONSE, _GAP = range(4)
_FIRST_UNCERTAINTY = (1.0, 0.002, 0.05, 0.05)
_CHANGE_PER_STEP = (0.002, 0.0002, 0.05, 0.001)  # the response's is relative to its size
_RESPONSE_PER_RATE = 100  # under Adam, as a first guess on the high side
_HELD_OUT_ERROR = 0.002
_MOMENTUM = 0.9

_UNKNOWN_LENGTH = 120  # a loop that does not tell its length may be short
_LATEST_ARRIVAL = 200
_SHORTEST_HORIZON = 12  # just over the momentum's lag
_CAUTION = 0.25  # the standard deviations that are added to the estimated response
_SLOWEST_PACE = 0.3
_FASTEST_GROWTH = 1.15  # of the gain, in a step
_LOWEST_RESPONSE = 1e-7
_LAG_SMOOTHING = 0.25
_FARTHEST_OUTLIER = 4.0  # in standard deviations


@dataclass(frozen=True)
class TrainingProgress:
    """Where a run is. Its learning rate is taken to fall to zero in a line."""

    step: int = 0
    steps: int | None = None
    pace: float = 1.0

    @property
    def horizon(self) -> float:
        """The steps in which to close the distance: by a third of the run, and then as it opens."""
        arrival = min((self.steps or _UNKNOWN_LENGTH) / 3, _LATEST_ARRIVAL)
        return max(arrival - self.step, _SHORTEST_HORIZON)


@dataclass
class Controller:
    """Steers one mean curvature. A positive weight pushes it down. The fields are plain numbers."""

    target: float
    weight: float = 0.0
    push: float = 0.0
    # The response that the weight is chosen for: the estimate, with a margin for its uncertainty.
    # While a weight has no visible effect this falls, so the weight grows until it has one.
    assumed_response: float = _FIRST_UNCERTAINTY[_RESPONSE]
    noise: float = 0.03**2  # the variance of a step's measurement
    lag: float = 0.0  # how far the latest measurements lie from the estimate
    measurements: int = 0
    estimate: list[float] = field(default_factory=lambda: [0.0] * 4)
    covariance: list[list[float]] = field(
        default_factory=lambda: np.diag(np.square(_FIRST_UNCERTAINTY)).tolist()
    )

    @property
    def curvature(self) -> float:
        return self.estimate[_CURVATURE]

    def expect_rate(self, rate: float) -> None:
        """Begin the search for the response where this peak learning rate makes it likely."""
        if not self.measurements and not self.weight and rate > 0:
            self.assumed_response = min(_RESPONSE_PER_RATE * rate, _FIRST_UNCERTAINTY[_RESPONSE])
            self.covariance[_RESPONSE][_RESPONSE] = self.assumed_response**2

    def observe(self, curvature: float) -> None:
        """Take in a training pass's curvature."""
        surprise = _clamp(curvature - self.curvature + self.estimate[_GAP], 10)
        if self.measurements:
            # Curvature has no lower bound, and one extreme edge must not swing the weight.
            jump = _clamp(surprise - self.lag, _FARTHEST_OUTLIER * math.sqrt(self.noise))
            surprise = self.lag + jump
            self.noise += (jump**2 + 1e-6 - self.noise) / min(self.measurements + 2, 30)
            self.lag += _LAG_SMOOTHING * jump
            # Surprises that keep one sign mean that the run is livelier than the filter allows for.
            unexplained = max(self.lag**2 - self.noise * _LAG_SMOOTHING * 2, 0)
            self.covariance[_CURVATURE][_CURVATURE] += unexplained * _LAG_SMOOTHING
        self.measurements += 1
        self._learn([1, 0, 0, -1], surprise, self.noise)

    def observe_gap(self, gap: float) -> None:
        """Take in what a training pass's curvature gains when it is repeated without dropout."""
        self._learn([0, 0, 0, 1], _clamp(gap - self.estimate[_GAP], 0.5), self.noise / 2)

    def observe_held_out(self, curvature: float) -> None:
        self._learn([1, 0, 0, 0], curvature - self.curvature, _HELD_OUT_ERROR**2)

    def advance(self, progress: TrainingProgress) -> None:
        """Follow the optimizer through the step that was measured, and choose the next weight."""
        self.push += (1 - _MOMENTUM) * (self.weight - self.push)
        motion = np.eye(4)
        motion[_CURVATURE, [_DRIFT, _RESPONSE]] = progress.pace, -progress.pace * self.push
        change = np.multiply(_CHANGE_PER_STEP, [progress.pace, 1, self.assumed_response, 1])
        self.estimate = (motion @ self.estimate).tolist()
        self.covariance = (motion @ self.covariance @ motion.T + np.diag(change**2)).tolist()

        margin = _CAUTION * math.sqrt(self.covariance[_RESPONSE][_RESPONSE])
        lowest = max(self.assumed_response / _FASTEST_GROWTH, _LOWEST_RESPONSE)
        self.assumed_response = max(max(self.estimate[_RESPONSE], 0) + margin, lowest)
        # What the momentum still holds will move curvature, whatever the next weight is.
        coasting = (self._assumed_drift - self.assumed_response * self.push) / (1 - _MOMENTUM)
        distance = self.target - self.curvature - progress.pace * coasting
        speed = distance / progress.horizon / max(progress.pace, _SLOWEST_PACE)
        self.weight = _clamp((self._assumed_drift - speed) / self.assumed_response, MAX_WEIGHT)

    def best_end(self, progress: TrainingProgress) -> float:
        """The nearest to the target that the largest weight could bring curvature by the end."""
        assert progress.steps is not None
        travel = progress.pace * (progress.steps - progress.step) / 2
        drifted = self.curvature + travel * self._assumed_drift
        return drifted + _clamp(self.target - drifted, travel * self.assumed_response * MAX_WEIGHT)

    @property
    def _assumed_drift(self) -> float:
        """The drift that explains the measurements if the response is the assumed one."""
        slope = self.covariance[_DRIFT][_RESPONSE] / self.covariance[_RESPONSE][_RESPONSE]
        return self.estimate[_DRIFT] + slope * (self.assumed_response - self.estimate[_RESPONSE])

    def _learn(self, measured: list[float], surprise: float, noise: float) -> None:
        """Update the filter with one measurement, of this combination of its unknowns."""
        shared = np.array(self.covariance) @ measured
        spread = shared @ measured + noise
        self.estimate = (self.estimate + shared * surprise / spread).tolist()
        self.covariance = (self.covariance - np.outer(shared, shared) / spread).tolist()


def _clamp(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))
