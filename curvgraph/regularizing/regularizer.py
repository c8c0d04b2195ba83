"""A penalty on attention for any training loop."""

import math
from contextlib import ExitStack
from typing import Any, Literal, Self

import torch
from torch import nn

from curvgraph.attention.selection import Selection
from curvgraph.attention.sites import find_sites
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.geometry.spec import DEFAULT_SPEC, EdgeChoice, GraphSpec, read_edges
from curvgraph.models.runtime import is_checkpointing
from curvgraph.options.common import Numbers
from curvgraph.options.declaring import checked
from curvgraph.options.values import read_segment
from curvgraph.parallel import thread_count
from curvgraph.regularizing.meter import Meter, Sampling, logged
from curvgraph.regularizing.nodes import NodeChooser
from curvgraph.regularizing.objective import Objective, Penalty
from curvgraph.regularizing.passes import Passes
from curvgraph.regularizing.targets import Targets
from curvgraph.runs.upgrade import upgrade_regularizer_state


class Regularizer:
    """A penalty on a model's attention. Run both the forward and the backward pass inside it.

    Args:
        model: The model. It runs its own attention kernel, and its outputs do not change.
        kind: `"variance"`, `"curvature"`, `"curvature-variance"`, or `"none"` to measure only.
        direction: `"lower"` (the default) or `"raise"` that quantity.
        strength: The penalty's weight. By default 0.3, 0.1 and 1 for the three kinds.
        target: A mean curvature to hold by feedback, in place of `direction` and `strength`.
            A list or a dict gives each layer its own, and so does a `Report` or its folder.
        steps: How many steps your own loop will take, so that a target is reached in time.
            `CurvatureTrainer` knows that itself.
        axis: The attention variance across `"queries"`, or in `"total"`. By default the total is
            lowered and that across queries is raised, since the other two ways build sinks.
        allow_shortcuts: Use the plain gradient of the mean curvature, which raises it by building
            attention sinks, and lowers it by a few extreme edges.
        a: A variance v is raised by exp(-a v + b) and lowered by ln(a v + b).
        b: By default 0 to raise and 1 to lower.
        layers: The layers to regularize, from 0. By default, all.
        heads: The heads to regularize, as in `"3.7,5.0"` or `[(3, 7)]`, or numbers for those heads
            of every layer. By default, all.
        segment: Take only the edges with an end in `"answer"`, the tokens that have labels, or in
            `"prompt"`, those before them; or the edges between two, as in `"answer:prompt"`. Any
            other name, such as `"context"`, is read from the batch's mask `context_tokens`.
        answer_queries: In a causal model, whether the answer also has the query before it
            (`"choosing"`), or only the queries `"inside"` it.
        spec: The graph whose curvature is meant.
        processor: The tokenizer, which tells `drop_special` the special tokens of a text.
            `CurvatureTrainer` gives its own.
        edges: How many edges to draw from a map, or `"all"`.
        head_share: The share of a layer's heads that is drawn for each input's curvature. Where
            that is less than one head, the layers take turns. By default it is a quarter, and
            with a target it is enough for four heads in all.
        input_share: The share of the inputs that is drawn. Less saves time with large batches.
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
        target: Any = None,
        steps: int | None = None,
        axis: str = Penalty.axis,
        allow_shortcuts: bool = False,
        a: float = Penalty.a,
        b: float | None = None,
        layers: Numbers = None,
        heads: Any = None,
        segment: str | None = None,
        answer_queries: Literal["choosing", "inside"] = "choosing",
        spec: GraphSpec = DEFAULT_SPEC,
        processor: Any = None,
        edges: EdgeChoice = 4,
        head_share: float | None = None,
        input_share: float = 1.0,
        seed: int = 0,
        threads: int | None = None,
    ) -> None:
        # A fine-tuning run has read its targets already, since it also knows of segments.
        ready_targets = target if isinstance(target, Targets) else None
        penalty_options: Any = {
            "direction": direction,
            "strength": strength,
            "axis": axis,
            "allow_shortcuts": allow_shortcuts,
            "a": a,
            "b": b,
        }
        penalty = Penalty(
            regularizer=kind, target=0.0 if ready_targets else target, **penalty_options
        )
        if not isinstance(spec, GraphSpec):
            raise OptionError("spec", spec, "give a curvgraph.GraphSpec")
        segment = None if segment is None else read_segment("segment", segment)
        answer_queries = checked("answer_queries", answer_queries, Literal["choosing", "inside"])
        kind = penalty.kind
        edges = read_edges("edges", edges)
        if kind == "curvature-variance" and edges == 1:
            raise CurvgraphError("One edge a map has no variance: give edges=2 or more.")
        head_share = None if head_share is None else checked("head_share", head_share, float, 0, 1)
        if head_share == 0:
            raise CurvgraphError("head_share is 0: give a share above 0.")
        if not isinstance(model, nn.Module):
            raise CurvgraphError(f"The model is a {type(model).__name__}: give a loaded model.")
        sites = find_sites(model)
        targets = ready_targets or Targets.of(
            penalty.target, model, Selection.of(layers, heads), spec, segment
        )
        selection = targets.selection
        is_active = target is not None or penalty.weight(None) != 0
        sampling = Sampling(
            selection=selection,
            depth=len(selection.layers or sites),
            spec=spec,
            edges=edges,
            head_share=head_share,
            input_share=checked("input_share", input_share, float, 0.001, 1),
            seed=checked("seed", seed, int, 0),
            threads=thread_count(threads),
            allow_shortcuts=penalty.allow_shortcuts,
        )
        nodes = NodeChooser(spec.drop_special, segment, answer_queries == "choosing", processor)
        penalised = kind if is_active else None
        meter = Meter(Passes(model, nodes), penalised, sampling, penalty.axes, targets.values)
        steps = None if steps is None else checked("steps", steps, int, 1)
        self._objective = Objective(meter, penalty, targets, steps)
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
        objective = self._objective
        meter = objective.meter
        penalty = objective.loss(objective.value())
        self._measured = {"strength": objective.weight} | {
            name: tally.total.item() / tally.measured if tally.measured else math.nan
            for name, tally in meter.tallies.items()
        }
        if meter.passes.needs_gradient:
            objective.advance(self._measured, meter.sink_samples)
        if penalty.requires_grad and is_checkpointing(meter.passes.model):
            penalty.register_hook(self._require_attached)
        meter.clear()
        return penalty

    @property
    def measured(self) -> dict[str, float]:
        """What the latest `loss()` saw: `strength`, and the quantities that it needed."""
        return logged(self._measured)

    def state_dict(self) -> dict[str, Any]:
        """Return the step and the state of the feedback as plain numbers, for a checkpoint."""
        return self._objective.state()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Continue from the `state` of a checkpoint. This regularizer keeps its own target."""
        self._objective.restore(upgrade_regularizer_state(state))

    def _require_attached(self, _: torch.Tensor) -> None:
        """Refuse a backward pass outside the block. This is a hook on the penalty's gradient."""
        if not self._objective.meter.is_attached:
            raise CurvgraphError(
                "Gradient checkpointing repeats the forward pass: call backward() inside "
                "`with regularizer:`."
            )
