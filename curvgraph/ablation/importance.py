"""How much each head matters, by gradients or from forward passes alone."""

import re
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch

from curvgraph.ablation.scoring import Problem, Scorer
from curvgraph.attention.head_outputs import gated, head_outputs
from curvgraph.attention.sites import Site, find_sites
from curvgraph.columns import Layer

ByLayer = dict[Layer, np.ndarray]  # a value for each of its heads
Means = Mapping[Layer, torch.Tensor]

# Small enough for a layer's KL to be nearly the sum of its heads', and far above rounding.
_NUDGE = 0.5


def gradient_importance(
    scorer: Scorer, problems: Sequence[Problem], counts: Mapping[Layer, int], means: Means
) -> ByLayer:
    """Michel et al.'s mean over inputs of |∂loss/∂gate|, for the gate that ablation closes."""
    found = []
    for problem in problems:
        size = len(problem.positions)
        gates = {layer: torch.ones(size, n, requires_grad=True) for layer, n in counts.items()}
        with head_outputs(scorer.runner.model, gated(gates, means)), torch.enable_grad():
            each = zip(
                scorer.outputs(problem, True), problem.targets, problem.positions, strict=True
            )
            loss = torch.stack([scorer.loss(*own) for own in each]).nansum()
            slopes = torch.autograd.grad(loss, list(gates.values()), materialize_grads=True)
        found.append([own.abs().numpy() for own in slopes])
    return {layer: np.concatenate(own).mean(0) for layer, *own in zip(counts, *found, strict=True)}


def influence(
    scorer: Scorer,
    problems: Sequence[Problem],
    counts: Mapping[Layer, int],
    means: Means,
    seed: int,
) -> ByLayer:
    """An estimate of the KL that removing each head alone would cause, without gradients.

    One pass for each layer finds the KL of all its heads together. That is shared out by how much
    each head changes the layer's own output, which takes one pass for each head of a layer.
    """
    local = {layer: np.zeros(n) for layer, n in counts.items()}
    shifts: dict[Layer, list[float]] = {layer: [] for layer in counts}
    divergences: list[float] = []
    for problem in problems:
        intact = _add_local_effects(scorer, problem, means, local)
        for (stack, number), n in counts.items():
            keys = ((seed, own, zlib.crc32(stack.encode()), number) for own in problem.positions)
            # Under random signs, the heads' effects add up without their interactions.
            signs = np.array([np.random.default_rng(key).choice([-1, 1], n) for key in keys])
            gates = {(stack, number): torch.tensor(1 + _NUDGE * signs)}
            with head_outputs(scorer.runner.model, gated(gates, means)):
                outputs = scorer.outputs(problem)
            shifts[stack, number] += map(scorer.shift, intact, outputs)
            divergences += map(scorer.divergence, intact, outputs)
    unit = np.nansum(divergences) / max(np.nansum(list(shifts.values())), 1e-300) / _NUDGE**2
    return {
        layer: own / max(own.sum(), 1e-300) * np.nanmean(shifts[layer]) * unit
        for layer, own in local.items()
    }


def _add_local_effects(
    scorer: Scorer, problem: Problem, means: Means, totals: ByLayer
) -> list[torch.Tensor]:
    """Add how much each head changes its own block's output. Returns the intact model's outputs.

    A pass removes one head of every layer. Each block then gets its intact output back, so that no
    layer sees the change of another.
    """
    model, head = scorer.runner.model, None
    kept: dict[Layer, Any] = {}
    running: list[tuple[Layer, torch.Tensor]] = []

    def on_output(layer: Layer, site: Site, outputs: torch.Tensor, mask: Callable[[], Any]) -> Any:
        running[:] = [(layer, mask())]
        gates: Any = {} if head is None else {layer: torch.arange(outputs.shape[1]) != head}
        return gated(gates, means)(layer, site, outputs, mask)

    def after_block(_: Any, __: Any, output: Any) -> Any:
        if not running:  # It has only cross-attention.
            return output
        layer, is_real = running.pop()
        if head is not None and head < len(totals[layer]):
            found, intact = (_states(own) for own in (output, kept[layer]))
            change = ((found - intact) ** 2).mean(-1) / intact.var(-1).clamp(min=1e-30)
            totals[layer][head] += float(
                change[is_real].sum() if change.shape == is_real.shape else change.sum()
            )
        return _copied(kept.setdefault(layer, output))

    paths = {
        found[0] if (found := re.match(r".*\.\d+", s.path)) else s.path for s in find_sites(model)
    }
    with ExitStack() as hooks:
        hooks.enter_context(head_outputs(model, on_output))
        for path in paths:
            hooks.enter_context(model.get_submodule(path).register_forward_hook(after_block))
        intact = scorer.outputs(problem)
        for head in range(max(map(len, totals.values()))):  # noqa: B007
            scorer.runner.run(problem.arguments)
    return intact


def _states(output: Any) -> torch.Tensor:
    states: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return states.float()


def _copied(output: Any) -> Any:
    """The next block may change its input in place."""
    return output.clone() if isinstance(output, torch.Tensor) else (output[0].clone(), *output[1:])
