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
_STEPS_OF_DOUBT = 10  # in a row, before a warning


class Steering:
    def __init__(self, targets: Mapping[TargetScope, float], steps: int | None) -> None:
        self.controllers = {part: Controller(target) for part, target in targets.items()}
        self.steps = steps
        self.has_held_out = False
        self.doubts = 0
        self.warning: str | None = None

    @property
    def weights(self) -> dict[TargetScope, float]:
        return {part: controller.weight for part, controller in self.controllers.items()}

    def needs_pass_without_dropout(self, step: int) -> bool:
        """Dropout shifts curvature, and a target is meant without. A held-out profile shows it."""
        is_due = step % _STEPS_PER_CALIBRATION == 0
        return bool(self.controllers) and is_due and not self.has_held_out

    def plan(self, steps: int, rate: float) -> None:
        """Take in the run's length and its peak learning rate."""
        self.steps = steps
        for controller in self.controllers.values():
            controller.expect_rate(rate)

    def observe_held_out(self, means: Mapping[TargetScope, float]) -> None:
        self.has_held_out = True
        for part, mean in means.items():
            self.controllers[part].observe_held_out(mean)

    def advance(self, measured: Mapping[str, float], step: int, pace: float) -> None:
        progress = TrainingProgress(step, self.steps, pace)
        for part, controller in self.controllers.items():
            if math.isfinite(curvature := measured.get(part.key("curvature"), math.nan)):
                controller.observe(curvature)
            if math.isfinite(gap := measured.get(part.key(WITHOUT_DROPOUT), math.nan) - curvature):
                controller.observe_gap(gap)
            controller.advance(progress)
        if self.controllers and self.warning is None:
            self._warn_if_out_of_reach(progress)

    def state(self) -> dict[str, Any]:
        controllers = {
            part.key("controller"): asdict(own) for part, own in self.controllers.items()
        }
        own = {"has_held_out": self.has_held_out, "doubts": self.doubts, "warning": self.warning}
        return {"controller": None} | controllers | own

    def restore(self, state: Mapping[str, Any]) -> None:
        for part, controller in self.controllers.items():
            if saved := state.get(part.key("controller")):
                self.controllers[part] = Controller(**saved | {"target": controller.target})
        self.has_held_out = state["has_held_out"]
        self.doubts, self.warning = state["doubts"], state["warning"]

    def _warn_if_out_of_reach(self, progress: TrainingProgress) -> None:
        # During the warm-up a run says little of its speed, and near the end it is too late.
        if self.steps is None or not 0.1 <= progress.step / self.steps <= 0.8:
            return
        ends = {part: own.best_end(progress) for part, own in self.controllers.items()}
        part = max(ends, key=lambda part: abs(ends[part] - self.controllers[part].target))
        farthest = self.controllers[part]
        now, target, end = farthest.curvature, farthest.target, ends[part]
        self.doubts = self.doubts + 1 if abs(end - target) > TARGET_TOLERANCE else 0
        if self.doubts < _STEPS_OF_DOUBT:
            return
        remedy = "raise the learning rate, or choose a nearer target"
        if 0.1 < (share := (end - now) / (target - now)) < 1:
            remedy = f"train at least {math.ceil(1 / share)} times as long, {remedy}"
        self.warning = (
            f"At step {progress.step:,} of {self.steps:,} the target {target:.3g} looks out of "
            f"reach. Curvature is {now:.2f}{f' in {part}' * bool(str(part))}, and the strongest "
            f"penalty would take it to {min(end, 1):.2f} at best: {remedy}."
        )
        if os.environ.get("RANK", "0") == "0":
            logging.getLogger("curvgraph").warning("Warning: %s", self.warning)
