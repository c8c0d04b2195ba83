"""A penalty on attention for any training loop."""

import math
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import nn

from curvgraph.config import Numbers
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.spec import DEFAULT_SPEC, EdgeChoice, GraphSpec, read_edges
from curvgraph.models.hooks import is_checkpointing
from curvgraph.models.layers import Selection, find_sites
from curvgraph.options import checked
from curvgraph.parallel import thread_count
from curvgraph.training.controller import Controller
from curvgraph.training.meter import WITHOUT_DROPOUT, Meter
from curvgraph.training.objective import Objective, Penalty


class Regularizer:
    """A penalty on a model's attention. Run both the forward and the backward pass inside it.

    Args:
        model: The model, which runs eager attention inside the block and is otherwise unchanged.
        kind: `"variance"`, `"curvature"`, `"curvature-variance"`, or `"none"` to measure only.
        direction: `"lower"` (the default) or `"raise"` that quantity.
        strength: The penalty's weight. By default 0.3, 0.1 and 1 for the three kinds.
        target: A mean curvature to hold by feedback, in place of `direction` and `strength`.
        axis: The attention variance across `"queries"`, or in `"total"`.
        a: A variance v is raised by exp(-a v + b) and lowered by ln(a v + b).
        b: By default 0 to raise and 1 to lower.
        layers: The layers to regularize, from 0. By default, all.
        heads: The heads to regularize, from 0. By default, all.
        spec: The graph whose curvature is meant.
        edges: How many edges to draw from a map, or `"all"`.
        head_share: The share of a layer's heads that is drawn for each input's curvature. Where
            that is less than one head, the layers take turns.
        seed: Seeds those draws.
        threads: How many cores the solver uses. By default, all.

    Example:
        >>> with cg.Regularizer(model, kind="curvature", target=0.5) as regularizer:
        ...     task_loss = model(**batch).pooler_output.square().mean()
        ...     (task_loss + regularizer.loss()).backward()
    """

    def __init__(
        self,
        model: nn.Module,
        kind: str = "variance",
        *,
        direction: str | None = None,
        strength: float | None = None,
        target: float | None = None,
        axis: str = Penalty.axis,
        a: float = Penalty.a,
        b: float | None = None,
        layers: Numbers = None,
        heads: Numbers = None,
        spec: GraphSpec = DEFAULT_SPEC,
        edges: EdgeChoice = 4,
        head_share: float = 0.25,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        form: Any = {"direction": direction, "strength": strength, "target": target, "axis": axis}
        penalty = Penalty(regularizer=kind, a=a, b=b, **form)
        if not isinstance(spec, GraphSpec):
            raise OptionError("spec", spec, "give a curvgraph.GraphSpec")
        if spec.drop_special:
            raise CurvgraphError(
                "A regularizer does not know the special tokens: leave out drop_special."
            )
        if kind == "curvature-variance" and edges == 1:
            raise CurvgraphError("One edge a map has no variance: give edges=2 or more.")
        if not checked("head_share", head_share, float, 0, 1):
            raise CurvgraphError("head_share is 0: give a share above 0.")
        if not isinstance(model, nn.Module):
            raise CurvgraphError(f"The model is a {type(model).__name__}: give a loaded model.")
        sites, selection = find_sites(model), Selection.of(layers, heads)
        is_active = target is not None or penalty.weight(None) != 0
        meter = Meter(
            model,
            kind if is_active else None,
            axis,
            selection,
            len(selection.layers or sites),
            spec,
            read_edges("edges", edges),
            head_share,
            checked("seed", seed, int, 0),
            thread_count(threads),
        )
        self._objective = Objective(meter, penalty)
        self._attachment = ExitStack()
        self._measured: dict[str, float] = {}

    def __enter__(self) -> Self:
        self._attachment.enter_context(self._objective.meter.attached())
        return self

    def __exit__(self, *_: object) -> None:
        self._attachment.close()

    def loss(self) -> torch.Tensor:
        """The penalty of the latest forward pass, with its strength applied. Call it once a pass.

        After a pass with gradients, this also advances the sampling and the controller by a step.
        """
        objective, meter = self._objective, self._objective.meter
        penalty = objective.penalty.of(objective.value(), objective.weight)
        self._measured = {"strength": objective.weight} | {
            name: tally.total.item() / tally.measured if tally.measured else math.nan
            for name, tally in meter.tallies.items()
        }
        if meter.needs_gradient:
            objective.advance(self._measured)
        if penalty.requires_grad and is_checkpointing(meter.model):
            penalty.register_hook(self._require_attached)
        meter.clear()
        return penalty

    @property
    def measured(self) -> dict[str, float]:
        """What the latest `loss()` saw: `strength`, and the quantities that it needed."""
        return {name: value for name, value in self._measured.items() if name != WITHOUT_DROPOUT}

    def state_dict(self) -> dict[str, Any]:
        """Return the step and the controller's state as plain numbers, for a checkpoint."""
        controller = self._objective.controller
        return {"step": self._objective.meter.step, "controller": controller and asdict(controller)}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from the `state` of a checkpoint. This regularizer keeps its own target."""
        objective = self._objective
        objective.meter.step = state["step"]
        if objective.controller is not None and state["controller"] is not None:
            own = {"target": objective.controller.target}
            objective.controller = Controller(**state["controller"] | own)

    def _require_attached(self, _: torch.Tensor) -> None:
        if not self._objective.meter.is_attached:
            raise CurvgraphError(
                "Gradient checkpointing repeats the forward pass: call backward() inside "
                "`with regularizer:`."
            )
