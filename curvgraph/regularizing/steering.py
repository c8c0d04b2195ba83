"""A controller for each target, and the warning when a run cannot reach them."""

import logging
import math
import os
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from curvgraph.regularizing.controller import Controller, TrainingProgress
from curvgraph.regularizing.meter import WITHOUT_DROPOUT
from curvgraph.regularizing.options import TARGET_TOLERANCE
from curvgraph.regularizing.targets import TargetScope

_STEPS_PER_CALIBRATION = 10
# A warning comes once a target has looked out of reach for this many steps in a row.
_STEPS_BEFORE_WARNING = 10


class Steering:
    """Keeps a controller for each target, and feeds it the measurements of its scope."""

    def __init__(self, targets: Mapping[TargetScope, float], steps: int | None) -> None:
        self.controllers = {scope: Controller(target) for scope, target in targets.items()}
        self.steps = steps
        self.has_held_out = False
        self.doubts = 0  # for how many steps in a row a target has looked out of reach
        self.warning: str | None = None

    @property
    def weights(self) -> dict[TargetScope, float]:
        return {scope: controller.weight for scope, controller in self.controllers.items()}

    def needs_pass_without_dropout(self, step: int) -> bool:
        """Tell whether this step's pass must be repeated without dropout.

        Dropout shifts curvature, and a target refers to the curvature without it. A held-out
        profile shows that shift too, and so makes the repetition needless.
        """
        is_due = step % _STEPS_PER_CALIBRATION == 0
        return bool(self.controllers) and is_due and not self.has_held_out

    def plan(self, steps: int, rate: float) -> None:
        """Take in the run's length and its peak learning rate."""
        self.steps = steps
        for controller in self.controllers.values():
            controller.expect_rate(rate)

    def observe_held_out(self, means: Mapping[TargetScope, float]) -> None:
        self.has_held_out = True
        for scope, mean in means.items():
            self.controllers[scope].observe_held_out(mean)

    def advance(self, measured: Mapping[str, float], step: int, pace: float) -> None:
        """Give each controller what a step measured, and let it choose its next weight."""
        progress = TrainingProgress(step, self.steps, pace)
        for scope, controller in self.controllers.items():
            curvature = measured.get(scope.key("curvature"), math.nan)
            if math.isfinite(curvature):
                controller.observe(curvature)
            gap = measured.get(scope.key(WITHOUT_DROPOUT), math.nan) - curvature
            if math.isfinite(gap):
                controller.observe_gap(gap)
            controller.advance(progress)
        if self.controllers and self.warning is None:
            self._warn_if_out_of_reach(progress)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for `restore`."""
        controllers = {
            scope.key("controller"): asdict(controller)
            for scope, controller in self.controllers.items()
        }
        status = {"has_held_out": self.has_held_out, "doubts": self.doubts, "warning": self.warning}
        return {"controller": None} | controllers | status

    def restore(self, state: Mapping[str, Any]) -> None:
        for scope, controller in self.controllers.items():
            if saved := state.get(scope.key("controller")):
                self.controllers[scope] = Controller(**saved | {"target": controller.target})
        self.has_held_out = state["has_held_out"]
        self.doubts = state["doubts"]
        self.warning = state["warning"]

    def _warn_if_out_of_reach(self, progress: TrainingProgress) -> None:
        # During the warm-up a run says little of its speed, and near the end it is too late.
        if self.steps is None or not 0.1 <= progress.step / self.steps <= 0.8:
            return
        best_ends = {
            scope: controller.best_end(progress) for scope, controller in self.controllers.items()
        }
        worst_scope = max(
            best_ends, key=lambda scope: abs(best_ends[scope] - self.controllers[scope].target)
        )
        curvature = self.controllers[worst_scope].curvature
        target = self.controllers[worst_scope].target
        best_end = best_ends[worst_scope]
        self.doubts = self.doubts + 1 if abs(best_end - target) > TARGET_TOLERANCE else 0
        if self.doubts < _STEPS_BEFORE_WARNING:
            return
        remedy = "raise the learning rate, or choose a nearer target"
        reachable_share = (
            (best_end - curvature) / (target - curvature) if target != curvature else 0
        )
        if 0.1 < reachable_share < 1:
            remedy = f"train at least {math.ceil(1 / reachable_share)} times as long, {remedy}"
        where = f" in {worst_scope}" if str(worst_scope) else ""
        self.warning = (
            f"At step {progress.step:,} of {self.steps:,} the target {target:.3g} looks out of "
            f"reach. Curvature is {curvature:.2f}{where}, and at its present response the "
            f"strongest penalty would take it to about {min(best_end, 1):.2f}: {remedy}."
        )
        if os.environ.get("RANK", "0") == "0":
            logging.getLogger("curvgraph").warning("Warning: %s", self.warning)
