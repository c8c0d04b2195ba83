"""Walking from an input along the loss's gradient (Kim et al., AAAI 2024)."""

from collections.abc import Callable, Iterator
from itertools import pairwise

import numpy as np
import torch

from curvgraph.options.declaring import option
from curvgraph.probes.attacks import Classify, uphill
from curvgraph.probes.base import IMAGE_CLASSIFIER, Batch, Measurement, Probe, random_signs


class Trajectory(Probe):
    """The angles, in radians, between successive moves of the penultimate features, as the input
    walks a straight line of length `epsilon` in `steps` equal parts.
    """

    name = "trajectory"
    needs = (IMAGE_CLASSIFIER,)
    epsilon: float = option(0.02, low=1e-9, high=1)
    steps: int = option(50, low=2)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        direction = uphill(batch.classify, batch.pixels, batch.classes)
        angles = self.angles(
            lambda pixels: batch.predictor.features({"pixel_values": pixels}),
            batch.pixels,
            direction,
        )
        yield Measurement("first_angle", angles[0])
        yield Measurement("mean_angle", angles.nanmean(0))
        for step, values in enumerate(angles, 1):
            yield Measurement("angle", values, level=step)

    def angles(
        self,
        features: Callable[[torch.Tensor], torch.Tensor],
        start: torch.Tensor,
        direction: torch.Tensor,
    ) -> torch.Tensor:
        """Return the walk's angles (steps - 1, inputs), with NaN where the features stood still."""
        # Clipping each step would bend the line, so only its end is clipped.
        end = (start + self.epsilon * direction).clamp(0, 1)
        path = (
            features(start.lerp(end, k / self.steps)).cpu().double() for k in range(self.steps + 1)
        )
        moves = torch.stack([after - before for before, after in pairwise(path)])
        headings = moves / moves.norm(dim=-1, keepdim=True)
        earlier, later = headings[:-1], headings[1:]
        # Unlike the arc cosine, this formula keeps its precision near 0.
        return 2 * torch.atan2((later - earlier).norm(dim=-1), (later + earlier).norm(dim=-1))


class Boundary(Probe):
    """The least step along the gradient's sign that changes the prediction: from the clean input,
    and after a random `jump`.

    It strides by `stride` up to `reach`, and then halves the last stride `bisections` times.
    """

    name = "boundary"
    needs = (IMAGE_CLASSIFIER,)
    stride: float = option(0.004, low=1e-6, high=1)
    reach: float = option(0.1, low=1e-6, high=1)
    bisections: int = option(8, low=0, high=50)
    jump: float = option(0.05, low=0, high=1)

    def measure(self, batch: Batch) -> Iterator[Measurement]:
        signs = random_signs(batch.pixels, batch.generators(self.name))
        jumped = (batch.pixels + self.jump * signs).clamp(0, 1)
        for condition, start in (("clean", batch.pixels), ("after-jump", jumped)):
            distance, is_crossed = self.distances(batch.classify, start)
            yield Measurement("distance", distance, condition)
            yield Measurement("crossed", is_crossed, condition)

    def distances(self, classify: Classify, start: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return each input's distance to the boundary, at most `reach`, and whether it crossed."""
        predicted = classify(start).argmax(-1)
        direction = uphill(classify, start, predicted)

        def prediction_changes(inputs: np.ndarray, sizes: np.ndarray) -> np.ndarray:
            steps = torch.as_tensor(sizes, dtype=start.dtype).to(start.device)
            moves = steps.reshape(-1, *[1] * (start.ndim - 1)) * direction[inputs]
            new_classes = classify((start[inputs] + moves).clamp(0, 1)).argmax(-1)
            return (new_classes != predicted[inputs]).cpu().numpy()

        # Once an input has crossed, its boundary lies between `low` and `high`.
        low, high = np.zeros((2, len(start)))
        is_crossed = np.zeros(len(start), bool)
        while True:
            walking = np.flatnonzero(~is_crossed & (high < self.reach))
            if not len(walking):
                break
            low[walking] = high[walking]
            high[walking] = np.minimum(high[walking] + self.stride, self.reach)
            is_crossed[walking] = prediction_changes(walking, high[walking])
        crossed = np.flatnonzero(is_crossed)
        if len(crossed):
            for _ in range(self.bisections):
                middle = (low + high)[crossed] / 2
                is_past = prediction_changes(crossed, middle)
                high[crossed[is_past]] = middle[is_past]
                low[crossed[~is_past]] = middle[~is_past]
        return high, is_crossed
