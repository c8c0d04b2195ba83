"""The form of a penalty, and the state of a regularizer that applies it.

`Regularizer` drives this one pass at a time. `CurvatureTrainer` drives it over steps that span
several passes and processes.
"""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from statistics import fmean
from typing import Any

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.models.runtime import temporary_attribute
from curvgraph.regularizing.meter import (
    CURVATURE_TO_LOWER,
    CURVATURE_TO_RAISE,
    CURVATURE_VARIANCE_TO_RAISE,
    GROWN_SINK_MASS,
    VARIANCE_TO_LOWER,
    WITHOUT_DROPOUT,
    Meter,
)
from curvgraph.regularizing.options import DEFAULT_STRENGTHS, PenaltyOptions
from curvgraph.regularizing.sinks import SinkSample
from curvgraph.regularizing.steering import Steering
from curvgraph.regularizing.targets import Targets, TargetScope

# Variance moves curvature the other way, and takes about three times the weight to move it as far.
_VARIANCE_GAIN = -3.0


@dataclass(frozen=True, kw_only=True)
class Penalty(PenaltyOptions):
    """How a measured quantity becomes a term of the loss."""

    a: float = 1.0
    b: float | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.a <= 0 or (self.b is not None and self.b <= 0 and self.direction != "raise"):
            raise CurvgraphError("The penalty's logarithm needs a > 0 and b > 0: change them.")

    @property
    def kind(self) -> str:
        return str(self.regularizer)

    @property
    def is_linear(self) -> bool:
        return self.kind == "curvature"

    def weight(self, against_curvature: float | None) -> float:
        """Return the signed weight, of which a positive one lowers the regularized quantity.

        `against_curvature` is a controller's weight, if a controller sets the strength.
        """
        if against_curvature is not None:
            return against_curvature * (1.0 if self.kind == "curvature" else _VARIANCE_GAIN)
        strength = DEFAULT_STRENGTHS[self.kind] if self.strength is None else float(self.strength)
        return -strength if self.direction == "raise" else strength

    @property
    def axes(self) -> dict[str, str]:
        """The axis of each variance to tally. A controller may need either, from step to step."""
        if self.kind == "variance" and self.axis == "auto" and self.target is not None:
            return {"variance": self.logged_axis, VARIANCE_TO_LOWER: "total"}
        return {"variance": self.logged_axis}

    def of(self, value: torch.Tensor, weight: float) -> torch.Tensor:
        """Return the penalty for this value of the regularized quantity."""
        if self.is_linear:
            return weight * value
        if weight < 0:
            return -weight * torch.exp(-self.a * value + (self.b or 0.0))
        offset = 1.0 if not self.b or self.b < 0 else self.b
        return weight * torch.log(self.a * value + offset)


class Objective:
    """Turns the meter's tallies into a penalty, whose weight is fixed or set by controllers."""

    def __init__(self, meter: Meter, penalty: Penalty, targets: Targets, steps: int | None) -> None:
        self.meter = meter
        self.penalty = penalty
        self.targets = targets
        self.steering = Steering(targets.values, steps)
        # Every training pass must measure these quantities.
        self.needed = {"variance" if penalty.kind == "none" else penalty.kind}
        if targets.values:
            self.needed.add("curvature")
        meter.passes.wanted = self.needed
        self._selection_is_checked = False

    @property
    def weight(self) -> float:
        """The penalty's weight. With a target for each layer, it is the mean of their weights."""
        weights = self.steering.weights.values()
        return self.penalty.weight(fmean(weights) if weights else None)

    @property
    def tallied(self) -> list[str]:
        """Every name that the meter may tally for a log or a controller."""
        scopes = (TargetScope(), *self.meter.scopes)
        return [
            "variance",
            *(scope.key(name) for name in ("curvature", WITHOUT_DROPOUT) for scope in scopes),
        ]

    def measuring(self, quantities: set[str]) -> AbstractContextManager[None]:
        """Make the passes inside the block measure exactly these quantities."""
        return temporary_attribute(self.meter.passes, "wanted", quantities)

    def value(self) -> torch.Tensor:
        """Return the regularized quantity of the latest pass."""
        meter = self.meter
        model = pretrained_part(meter.passes.model)
        if not meter.head_counts:
            raise CurvgraphError(
                "There is no forward pass to penalise: run the model inside `with regularizer:`, "
                "and call loss() once after each pass."
            )
        if not self._selection_is_checked:  # Check only once, since a later pass may drop layers.
            meter.sampling.selection.require_present(meter.head_counts)
            self._selection_is_checked = True
        if meter.passes.needs_gradient and self.steering.needs_pass_without_dropout(meter.step):
            meter.repeat_without_dropout()
        tally = meter.tallies.get(self._quantity_for(self.weight))
        if tally is None:
            return torch.zeros((), device=model.device)
        if meter.passes.needs_gradient and not tally.total.requires_grad:
            raise CurvgraphError(
                "The penalty reaches no trainable weight: unfreeze the regularized layers, "
                "or choose layers that train."
            )
        mean: torch.Tensor = tally.total / tally.maps
        return mean.to(torch.promote_types(model.dtype, torch.float32))

    def loss(self, value: torch.Tensor) -> torch.Tensor:
        """Return the latest pass's penalty, given its `value`."""
        tallies = self.meter.tallies
        terms = []  # There is one for each measured layer that has a target of its own.
        for scope, weight in self.steering.weights.items():
            if scope not in self.meter.scopes:
                continue
            tally = tallies.get(scope.key(self._quantity_for(weight)))
            if tally is not None:
                terms.append((weight * tally.total / tallies["curvature"].maps).to(value))
        penalty = torch.stack(terms).sum() if terms else self.penalty.of(value, self.weight)
        return sum((term.to(penalty) for term in self._terms_against_sinks()), penalty)

    def _terms_against_sinks(self) -> Iterator[torch.Tensor]:
        """Yield the terms for the sinks that have grown. Each has a gradient, and the value 0."""
        tallies = self.meter.tallies
        for scope, strength in self._strengths_towards_sinks().items():
            tally = tallies.get(scope.key(GROWN_SINK_MASS))
            if tally is not None and self.meter.sink_limit.applies(scope, strength):
                sink_mass = tally.total / tallies["curvature"].maps
                yield strength * (sink_mass - sink_mass.detach())

    def _strengths_towards_sinks(self) -> dict[TargetScope, float]:
        """Return each scope's strength, positive if growing a sink could reduce the penalty.

        A sink raises curvature, and can move the variance of curvature either way.
        """
        weights = self.steering.weights or {TargetScope(): self.weight}
        return {
            scope: -weight if self.penalty.kind == "curvature" else abs(weight)
            for scope, weight in weights.items()
        }

    def _quantity_for(self, weight: float) -> str:
        """Name the tally that a weight of this sign acts on."""
        if self.meter.penalised == "curvature":
            return CURVATURE_TO_LOWER if weight >= 0 else CURVATURE_TO_RAISE
        if self.meter.penalised == "curvature-variance" and weight < 0:
            return CURVATURE_VARIANCE_TO_RAISE
        if VARIANCE_TO_LOWER in self.meter.axes and weight >= 0:
            return VARIANCE_TO_LOWER
        return self.meter.penalised or ""

    def advance(
        self, measured: dict[str, float], sink_samples: Iterable[SinkSample], pace: float = 1.0
    ) -> None:
        """Go on to the next step, and let the feedback take in what this one measured."""
        self.meter.step += 1
        if self.meter.limits_sinks:
            self.meter.sink_limit.observe(sink_samples, self._strengths_towards_sinks())
        self.steering.advance(measured, self.meter.step, pace)

    def state(self) -> dict[str, Any]:
        """Return what a checkpoint must hold for `restore`."""
        sinks = self.meter.sink_limit.state()
        return {"step": self.meter.step, "sinks": sinks} | self.steering.state()

    def restore(self, state: Mapping[str, Any]) -> None:
        self.meter.step = state["step"]
        self.steering.restore(state)
        self.meter.sink_limit.restore(state.get("sinks", {}))
