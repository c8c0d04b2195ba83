"""Feedback that keeps a curvature penalty from growing an attention sink.

A gradient without the part that builds a sink does not push the sink mass up, but neither does it
pull it back. Over hundreds of steps the sink mass then drifts, so its growth gets a penalty too.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from curvgraph.models.runtime import at_least_float32
from curvgraph.regularizing.options import FREE_SINK_GROWTH

_STEPS_AT_START = 10  # The sink mass at the start is the mean over so many steps.
_SINK_MASS_SMOOTHING = 0.1
_STRENGTH_SMOOTHING = 0.001
# The sink mass is weighted by a share of the penalty's strength, which grows with its excess.
_SHARE_PER_EXCESS = 25.0
# Moving a share s of every row to a sink raises a curvature κ by about s (1 - κ). So at the
# penalty's full strength, a sink costs at least what it gains, wherever κ is not negative.
_LARGEST_SHARE = 1.0
_SMALLEST_ROW_TOTAL = 1e-6


def sink_masses(maps: Tensor, is_node: np.ndarray, is_query: np.ndarray) -> Tensor:
    """Return the share of the queries' attention that goes to each map's most attended node."""
    maps = at_least_float32(maps)
    nodes, queries = (torch.as_tensor(mask).to(maps) for mask in (is_node, is_node & is_query))
    # Products with vectors renormalise the rows among the nodes without a copy of the maps.
    row_totals = (maps @ nodes[..., None])[..., 0]
    row_weights = queries / row_totals.clamp(min=_SMALLEST_ROW_TOTAL)
    received = (row_weights[:, None] @ maps)[:, 0] * nodes
    return received.amax(1) / queries.sum(1).clamp(min=1)


@dataclass
class SinkLimit:
    """Follows a mean sink mass, and sets the weight of a penalty on its growth.

    A `strength` is that of the curvature penalty. It is positive if growing a sink could reduce
    that penalty, and negative if the penalty lowers curvature. The fields are plain numbers, so
    that a checkpoint can hold them.
    """

    steps: int = 0
    sink_mass_at_start: float = 0.0
    recent_sink_mass: float = 0.0
    mean_strength: float = 0.0

    def weight(self, strength: float) -> float:
        """Return the weight of the sink mass in the loss, beside a penalty of this strength."""
        # While a controller holds curvature low, noise gives some of its steps the other sign.
        # A sink then comes from the task, so the mean strength must be positive too.
        if strength <= 0 or self.mean_strength <= 0:
            return 0.0
        excess = max(self.recent_sink_mass - self.sink_mass_at_start - FREE_SINK_GROWTH, 0.0)
        return strength * min(_SHARE_PER_EXCESS * excess, _LARGEST_SHARE)

    def observe(self, sink_mass: float, strength: float) -> None:
        """Take in a step's mean sink mass, and the strength of its penalty."""
        self.steps += 1
        self.mean_strength += _STRENGTH_SMOOTHING * (strength - self.mean_strength)
        if self.steps <= _STEPS_AT_START:
            self.sink_mass_at_start += (sink_mass - self.sink_mass_at_start) / self.steps
            self.recent_sink_mass = self.sink_mass_at_start
        else:
            self.recent_sink_mass += _SINK_MASS_SMOOTHING * (sink_mass - self.recent_sink_mass)
