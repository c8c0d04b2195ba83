"""A penalty on attention for any training loop."""

import math
from contextlib import ExitStack
from dataclasses import asdict
from typing import Any, Self

import torch
from torch import nn

from curvgraph.errors import CurvgraphError, require_integer
from curvgraph.geometry.parallel import thread_count
from curvgraph.geometry.sampling import EdgeChoice, require_edge_choice
from curvgraph.geometry.spec import DEFAULT_SPEC, GraphSpec, require_fraction
from curvgraph.models.loading import pretrained_part
from curvgraph.models.selection import Numbers, Selection
from curvgraph.models.stacks import find_sites
from curvgraph.training.controller import Controller
from curvgraph.training.gauge import Gauge
from curvgraph.training.penalty import Penalty


class Regularizer:
    """Penalises a model's attention. Run both the forward and the backward pass inside it:

        with Regularizer(model, kind="curvature", target=0.5) as regularizer:
            (model(**batch).loss + regularizer.loss()).backward()

    Args:
        model: The model, which runs eager attention inside the block and is otherwise unchanged.
        kind: `"variance"`, `"curvature"`, `"curvature-variance"`, or `"none"` to measure only.
        direction: `"lower"` (the default) or `"raise"` that quantity.
        strength: The penalty's weight, 1 by default.
        target: A mean curvature to hold by feedback, in place of `direction` and `strength`.
        axis: The attention variance across `"queries"`, or in `"total"`.
        a: A variance v is raised by exp(-a v + b) and lowered by ln(a v + b).
        b: By default 0 to raise and 1 to lower.
        layers: The layers to regularize, from 0. By default, all.
        heads: The heads to regularize, from 0. By default, all.
        spec: The graph whose curvature is meant.
        edges: How many edges to draw from a map, or `"all"`.
        head_share: The share of a layer's heads that is drawn for each input's curvature.
        seed: Seeds those draws.
        threads: How many cores the solver uses. By default, all.
    """

    def __init__(
        self,
        model: nn.Module,
        kind: str = "variance",
        *,
        direction: str | None = None,
        strength: float | None = None,
        target: float | None = None,
        axis: str = "queries",
        a: float = 1.0,
        b: float | None = None,
        layers: Numbers = None,
        heads: Numbers = None,
        spec: GraphSpec = DEFAULT_SPEC,
        edges: EdgeChoice = 4,
        head_share: float = 0.25,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        self._penalty = Penalty(kind, direction, strength, target, axis, a, b)
        if spec.drop_special:
            raise CurvgraphError(
                "A regularizer does not know the special tokens: leave out drop_special."
            )
        if kind == "curvature-variance" and edges == 1:
            raise CurvgraphError("One edge a map has no variance: give edges=2 or more.")
        if not require_fraction("head_share", head_share):
            raise CurvgraphError("head_share is 0: give a share above 0.")
        if not isinstance(model, nn.Module):
            raise CurvgraphError(f"The model is a {type(model).__name__}: give a loaded model.")
        find_sites(model)
        self._controller = None if target is None else Controller(float(target))
        is_active = target is not None or self._penalty.weight(None) != 0
        self._gauge = Gauge(
            model,
            kind if is_active else None,
            axis,
            Selection.of(layers, heads),
            spec,
            require_edge_choice(edges),
            head_share,
            require_integer("seed", seed, 0),
            thread_count(threads),
        )
        # What every pass must measure.
        self._needed = {"variance" if kind == "none" else kind} | (
            {"curvature"} if self._controller else set()
        )
        self._attachment: ExitStack | None = None
        self._checked = False
        self._measured: dict[str, float] = {}

    def __enter__(self) -> Self:
        if self._attachment is not None:
            raise CurvgraphError("This regularizer is already in use: enter it once.")
        attachment = ExitStack()
        attachment.enter_context(self._gauge.attached())
        self._attachment, self._gauge.wanted = attachment, self._needed
        return self

    def __exit__(self, *_: object) -> None:
        attachment, self._attachment = self._attachment, None
        if attachment is not None:
            attachment.close()

    def loss(self) -> torch.Tensor:
        """The penalty of the latest forward pass, with its strength applied. Call it once a pass.

        After a pass with gradients, this also moves the draws and the controller on by a step.
        """
        value, weight = self._value(), self._weight
        penalty = self._penalty.of(value, weight)
        self._measured = {"strength": weight} | {
            name: float(torch.as_tensor(tally.total).detach()) / tally.measured
            if tally.measured
            else math.nan
            for name, tally in self._gauge.tallies.items()
        }
        if self._gauge.needs_gradient:
            self._advance(self._measured.get("curvature", math.nan))
        if penalty.requires_grad and self._gauge.is_checkpointing:
            penalty.register_hook(self._require_attached)
        self._gauge.clear()
        return penalty

    @property
    def measured(self) -> dict[str, float]:
        """What the latest `loss()` saw: `strength`, and the quantities that it needed."""
        return dict(self._measured)

    def state_dict(self) -> dict[str, Any]:
        """Plain numbers, to store with a checkpoint."""
        controller = self._controller and asdict(self._controller)
        return {"step": self._gauge.step, "controller": controller}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from a checkpoint. The target stays this regularizer's own."""
        self._gauge.step = state["step"]
        if self._controller is not None and state["controller"] is not None:
            self._controller = Controller(
                **state["controller"] | {"target": self._controller.target}
            )

    # The rest is shared with CurvatureTrainer, whose steps span several passes and processes.

    @property
    def _weight(self) -> float:
        return self._penalty.weight(self._controller.weight if self._controller else None)

    def _value(self) -> torch.Tensor:
        """The regularized quantity of the latest pass."""
        gauge = self._gauge
        if not gauge.head_counts:
            raise CurvgraphError(
                "There is no forward pass to penalise: run the model inside `with regularizer:`, "
                "and call loss() once after each pass."
            )
        if not self._checked:  # Once only: a later pass may drop layers.
            gauge.selection.require_present(gauge.head_counts)
            self._checked = True
        tally = gauge.tallies.get(gauge.penalised or "")
        if tally is None:
            return torch.zeros((), device=pretrained_part(gauge.model).device)
        if gauge.needs_gradient and not tally.total.requires_grad:
            raise CurvgraphError(
                "The penalty reaches no trainable weight: unfreeze the regularized layers, "
                "or choose layers that train."
            )
        value: torch.Tensor = (tally.total / tally.maps).to(
            torch.promote_types(pretrained_part(gauge.model).dtype, torch.float32)
        )
        return value

    def _advance(self, curvature: float) -> None:
        self._gauge.step += 1
        if self._controller is not None and math.isfinite(curvature):
            self._controller.observe(curvature)

    def _require_attached(self, _: torch.Tensor) -> None:
        if self._attachment is None:
            raise CurvgraphError(
                "Gradient checkpointing repeats the forward pass: call backward() inside "
                "`with regularizer:`."
            )
