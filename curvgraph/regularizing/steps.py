"""One optimizer step, with the same result however its inputs are split.

A step may span several micro-batches on several processes. Models return the mean loss of their own
micro-batch, so each is weighted here by its share of the whole step.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import torch
from accelerate.utils import gather_object

from curvgraph.contents import NO_LABEL
from curvgraph.errors import CurvgraphError
from curvgraph.packing import packed_inputs, packed_spans
from curvgraph.regularizing.meter import logged
from curvgraph.regularizing.objective import Objective
from curvgraph.regularizing.sinks import SinkSample

Batch = Mapping[str, Any]


def count_inputs(batch: Batch) -> int:
    """Count the inputs of a batch. Each sequence of a packed row is an input."""
    if isinstance(batch, Mapping):
        if spans := packed_spans(batch):
            return len(packed_inputs(spans))
        # The tokens are tried first, since a batch may have more images than inputs.
        for argument in (batch.get("input_ids"), *batch.values()):
            if isinstance(argument, torch.Tensor) and argument.ndim:
                return len(argument)
    raise CurvgraphError(
        "This Trainer's batches are not dictionaries of tensors, so a step's inputs cannot be "
        "counted: add regularizer.loss() in its compute_loss, inside `with regularizer:`."
    )


def count_targets(batch: Batch, shifted: bool) -> int:
    """Count the terms of the batch's mean loss. With `shifted`, the first token is no target."""
    labels = batch.get("shift_labels", batch.get("labels"))
    if not isinstance(labels, torch.Tensor):
        return count_inputs(batch)
    if labels.is_floating_point():  # In regression, -100 is a value like any other.
        return labels.numel()
    if shifted and "shift_labels" not in batch:
        labels = labels[..., 1:]
    return int((labels != NO_LABEL).sum())


class Step:
    """Gathers the losses and the measurements of a step's micro-batches."""

    def __init__(
        self,
        batches: Sequence[Batch],
        objective: Objective | None,
        shifted: bool,
        sum_processes: Callable[[list[float]], list[float]],
    ) -> None:
        self.objective = objective
        self.shifted = shifted
        self.sum_processes = sum_processes
        self.passes = len(batches)
        self.remaining = len(batches)
        input_count = sum(map(count_inputs, batches))
        target_count = sum(count_targets(batch, shifted) for batch in batches)
        self.inputs, self.targets = sum_processes([input_count, target_count])
        self.step_mean: float | None = None  # the regularized quantity's mean over the step
        self.sums: defaultdict[str, float] = defaultdict(float)
        self.sink_samples: list[SinkSample] = []

    @property
    def needs_whole_value(self) -> bool:
        """Whether the penalty is nonlinear, so its slope needs the mean over the whole step."""
        objective = self.objective
        return bool(objective and objective.meter.penalised and not objective.penalty.is_linear)

    def preview(self, passes: Iterable[Batch]) -> None:
        """Find `step_mean`. `passes` runs each micro-batch without gradients, and yields it."""
        assert self.objective is not None
        total = 0.0
        for batch in passes:
            total += float(self.objective.value()) * count_inputs(batch) / self.inputs
            self.objective.meter.clear()
        (self.step_mean,) = self.sum_processes([total])

    def task_share(self, batch: Batch) -> float:
        """Return the share of the step's targets that this micro-batch has."""
        return count_targets(batch, self.shifted) / max(self.targets, 1)

    def add_task(self, loss: torch.Tensor) -> None:
        self.sums["task_loss"] += loss.item()
        self.remaining -= 1

    def penalty(self, inputs: int) -> torch.Tensor | float:
        """Return the latest pass's share of the step's penalty."""
        if self.objective is None:
            return 0.0
        value = self.objective.value()
        share = inputs / self.inputs
        if self.needs_whole_value and self.passes == 1:
            (self.step_mean,) = self.sum_processes([value.item() * share])
        if self.step_mean is not None:
            # The penalty is taken at the whole step's mean, with the gradient of this pass.
            value = value - value.detach() + self.step_mean
        penalty = share * self.objective.loss(value)
        self.sums["penalty"] += penalty.item()
        for name, tally in self.objective.meter.tallies.items():
            self.sums[name] += tally.total.item()
            self.sums[f"{name} count"] += tally.measured
        self.sink_samples += self.objective.meter.sink_samples
        self.objective.meter.clear()
        return penalty

    def finish(self, number: int, pace: float) -> dict[str, float]:
        """Return what the step measured on all processes, or raise if its loss is not finite."""
        quantities = self.objective.tallied if self.objective else []
        names = ["task_loss", "penalty", *quantities, *(f"{name} count" for name in quantities)]
        totals = self.sum_processes([self.sums[name] for name in names])
        sums = dict(zip(names, totals, strict=True))
        for name in ("task_loss", "penalty"):
            if not math.isfinite(sums[name]):
                raise DivergedError(
                    f"The {name} is {sums[name]} at step {number}".replace("_", " ")
                )
        measured = {"task_loss": sums["task_loss"], "penalty": sums["penalty"]}
        for name in quantities:
            if count := sums[f"{name} count"]:
                measured[name] = sums[name] / count
        if self.objective is not None:
            measured["strength"] = self.objective.weight
            limits_sinks = self.objective.meter.limits_sinks
            sink_samples = gather_object(self.sink_samples) if limits_sinks else []
            self.objective.advance(measured, sink_samples, pace)
        return logged(measured)


class DivergedError(CurvgraphError):
    """Training was stopped before numbers that are not finite could reach a checkpoint."""
