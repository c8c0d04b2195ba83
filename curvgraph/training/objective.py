"""A gauge, a penalty and a controller, working together.

`Regularizer` drives this one pass at a time. `CurvatureTrainer` drives it over steps that span
several passes and processes.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.training.controller import Controller
from curvgraph.training.gauge import WITHOUT_DROPOUT, Gauge
from curvgraph.training.penalty import Penalty

_STEPS_PER_CALIBRATION = 10


class Objective:
    def __init__(self, gauge: Gauge, penalty: Penalty) -> None:
        self.gauge, self.penalty = gauge, penalty
        self.controller = None if penalty.target is None else Controller(float(penalty.target))
        # What every training pass must measure.
        self.needed = {"variance" if penalty.kind == "none" else penalty.kind}
        if self.controller is not None:
            self.needed.add("curvature")
        gauge.wanted = self.needed
        self._selection_is_checked = False

    @property
    def weight(self) -> float:
        return self.penalty.weight(self.controller.weight if self.controller else None)

    @contextmanager
    def measuring(self, quantities: set[str]) -> Iterator[None]:
        before, self.gauge.wanted = self.gauge.wanted, quantities
        try:
            yield
        finally:
            self.gauge.wanted = before

    def value(self) -> torch.Tensor:
        """The regularized quantity of the latest pass."""
        gauge, model = self.gauge, pretrained_part(self.gauge.model)
        if not gauge.head_counts:
            raise CurvgraphError(
                "There is no forward pass to penalise: run the model inside `with regularizer:`, "
                "and call loss() once after each pass."
            )
        if not self._selection_is_checked:  # Once only: a later pass may drop layers.
            gauge.selection.require_present(gauge.head_counts)
            self._selection_is_checked = True
        if self.controller and gauge.needs_gradient and gauge.step % _STEPS_PER_CALIBRATION == 0:
            gauge.repeat_without_dropout()
        tally = gauge.tallies.get(gauge.penalised or "")
        if tally is None:
            return torch.zeros((), device=model.device)
        if gauge.needs_gradient and not tally.total.requires_grad:
            raise CurvgraphError(
                "The penalty reaches no trainable weight: unfreeze the regularized layers, "
                "or choose layers that train."
            )
        mean: torch.Tensor = tally.total / tally.maps
        return mean.to(torch.promote_types(model.dtype, torch.float32))

    def advance(self, measured: dict[str, float]) -> None:
        self.gauge.step += 1
        if self.controller is not None and math.isfinite(measured.get("curvature", math.nan)):
            self.controller.observe(measured["curvature"], measured.get(WITHOUT_DROPOUT, math.nan))
