"""Feedback from the measured curvature to the penalty's weight.

The speed at which a weight moves curvature differs a thousandfold between models. So a Kalman
filter fits this equation to the run, and the weight is chosen to reach the target in time:

    curvature += pace * (drift - response * push)

`push` is the weight as the optimizer's momentum passes it on, and `pace` is the learning rate as a
share of its peak.
"""

import math
from dataclasses import dataclass, field
from itertools import product

import numpy as np

# A target that is out of reach must not push the task out of the loss.
MAX_WEIGHT = 20.0

# These index the filter's unknowns. The gap is held-out curvature minus that of a training pass.
_CURVATURE, _DRIFT, _RESPONSE, _GAP = range(4)
_FIRST_UNCERTAINTY = (1.0, 0.002, 0.2, 0.05)
_CHANGE_PER_STEP = (0.002, 0.0002, 0.05, 0.001)  # The response's change is relative to its size.
# This first guess is for Adam. With a lower one, small models overshoot the target. With a higher
# one, the first weights are so small that the filter mistakes the task's drift for their effect.
_RESPONSE_PER_RATE = 200
_HELD_OUT_ERROR = 0.002
_MOMENTUM = 0.9

_ASSUMED_STEPS = 120  # A loop that does not tell its length may be short.
_LATEST_ARRIVAL_STEP = 200
_SHORT_RUN_STEPS = 200  # In a run of fewer steps, the controller acts faster in proportion.
_LARGEST_SPEEDUP = 4.0
_SHORTEST_HORIZON = 12  # This is just over the momentum's lag, in steps. A speedup shortens it.
_RESPONSE_MARGIN = 0.25  # So many standard deviations are added to the estimated response.
_SLOWEST_EARLY_PACE = 0.3
_SLOWEST_LATE_PACE = 0.04
# Without a speedup, the gain, or 1 / response, grows by at most this factor in a step.
_FASTEST_GAIN_GROWTH = 1.15
_LOWEST_RESPONSE = 1e-7
_LAG_SMOOTHING = 0.25
_FARTHEST_OUTLIER = 4.0  # in standard deviations


@dataclass(frozen=True)
class TrainingProgress:
    """How far a run has come. Its learning rate is assumed to fall linearly to zero."""

    step: int = 0
    steps: int | None = None
    pace: float = 1.0

    @property
    def speedup(self) -> float:
        """How many times faster than usual the controller must act, because the run is short."""
        if self.steps is None:
            return 1.0
        return min(max(_SHORT_RUN_STEPS / self.steps, 1.0), _LARGEST_SPEEDUP)

    @property
    def horizon(self) -> float:
        """The number of steps in which to close the distance to the target.

        The target is due by a third of the run. After that, a distance is closed as it opens.
        """
        arrival = min((self.steps or _ASSUMED_STEPS) / 3, _LATEST_ARRIVAL_STEP)
        return max(arrival - self.step, _SHORTEST_HORIZON / self.speedup)

    @property
    def coasting_steps(self) -> float:
        """For how many steps the optimizer's momentum is expected to carry curvature on.

        Movement after the horizon or the run's end does not count, or short runs would brake early.
        """
        coasting_steps = min(1 / (1 - _MOMENTUM), self.horizon)
        if self.steps is None or self.step > self.steps:  # A loop may run longer than it said.
            return coasting_steps
        return min(coasting_steps, self.steps - self.step)

    @property
    def assumed_pace(self) -> float:
        """The pace for which the next weight is chosen.

        A low pace early in a run is the warm-up, which soon ends. A low pace late in the run stays
        low, so the weight must make up for it.
        """
        is_late = self.steps is not None and self.step > self.steps / 2
        return max(self.pace, _SLOWEST_LATE_PACE if is_late else _SLOWEST_EARLY_PACE)


@dataclass
class Controller:
    """Steers one mean curvature. A positive weight pushes it down. The fields are plain numbers."""

    target: float
    weight: float = 0.0
    push: float = 0.0
    # The weight is chosen for this response: the estimate, with a margin for its uncertainty.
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
        """Start the search for the response at the value that this peak learning rate suggests."""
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
            # Surprises that keep one sign mean that curvature moves faster than the filter allows.
            unexplained = max(self.lag**2 - self.noise * _LAG_SMOOTHING * 2, 0)
            self.covariance[_CURVATURE][_CURVATURE] += unexplained * _LAG_SMOOTHING
        self.measurements += 1
        self._update_filter([1, 0, 0, -1], surprise, self.noise)

    def observe_gap(self, gap: float) -> None:
        """Take in how much a training pass's curvature rises when repeated without dropout."""
        self._update_filter([0, 0, 0, 1], _clamp(gap - self.estimate[_GAP], 0.5), self.noise / 2)

    def observe_held_out(self, curvature: float) -> None:
        """Take in the curvature of a profile of held-out inputs."""
        surprise = curvature - self.curvature
        # The training passes showed no such jump. So what the filter's uncertainty cannot explain
        # is a change of the gap, and must not be blamed on the drift or the response.
        unexplained = max(surprise**2 - self.covariance[_CURVATURE][_CURVATURE], 0)
        for row, column in product((_CURVATURE, _GAP), repeat=2):
            self.covariance[row][column] += unexplained
        self._update_filter([1, 0, 0, 0], surprise, _HELD_OUT_ERROR**2)

    def advance(self, progress: TrainingProgress) -> None:
        """Follow the optimizer through the step that was measured, and choose the next weight."""
        self.push += (1 - _MOMENTUM) * (self.weight - self.push)
        transition = np.eye(4)
        transition[_CURVATURE, [_DRIFT, _RESPONSE]] = progress.pace, -progress.pace * self.push
        change = np.multiply(_CHANGE_PER_STEP, [progress.pace, 1, self.assumed_response, 1])
        self.estimate = (transition @ self.estimate).tolist()
        self.covariance = (
            transition @ self.covariance @ transition.T + np.diag(change**2)
        ).tolist()

        margin = _RESPONSE_MARGIN * math.sqrt(self.covariance[_RESPONSE][_RESPONSE])
        gain_growth = _FASTEST_GAIN_GROWTH**progress.speedup
        lowest_response = max(self.assumed_response / gain_growth, _LOWEST_RESPONSE)
        self.assumed_response = max(max(self.estimate[_RESPONSE], 0) + margin, lowest_response)
        # What the momentum still holds will move curvature, whatever the next weight is.
        coasting_speed = progress.pace * (self._assumed_drift - self.assumed_response * self.push)
        distance = self.target - self.curvature - coasting_speed * progress.coasting_steps
        speed = distance / progress.horizon / progress.assumed_pace
        self.weight = _clamp((self._assumed_drift - speed) / self.assumed_response, MAX_WEIGHT)

    def best_end(self, progress: TrainingProgress) -> float:
        """Return the final curvature nearest to the target that the largest weight could reach."""
        assert progress.steps is not None
        # This sums the pace over the remaining steps, in which it falls to zero.
        total_pace = progress.pace * (progress.steps - progress.step) / 2
        drifted = self.curvature + total_pace * self._assumed_drift
        reach = total_pace * self.assumed_response * MAX_WEIGHT
        return drifted + _clamp(self.target - drifted, reach)

    @property
    def _assumed_drift(self) -> float:
        """The drift that explains the measurements if the response is the assumed one."""
        slope = self.covariance[_DRIFT][_RESPONSE] / self.covariance[_RESPONSE][_RESPONSE]
        return self.estimate[_DRIFT] + slope * (self.assumed_response - self.estimate[_RESPONSE])

    def _update_filter(self, coefficients: list[float], surprise: float, noise: float) -> None:
        """Update the filter with one measurement of a linear combination of its unknowns."""
        cross_covariance = np.array(self.covariance) @ coefficients
        surprise_variance = cross_covariance @ coefficients + noise
        self.estimate = (self.estimate + cross_covariance * surprise / surprise_variance).tolist()
        explained = np.outer(cross_covariance, cross_covariance) / surprise_variance
        self.covariance = (self.covariance - explained).tolist()


def _clamp(value: float, limit: float) -> float:
    return max(-limit, min(value, limit))
