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

ByLayer = dict[Layer, np.ndarray]  # a value for each head of each layer
Means = Mapping[Layer, torch.Tensor]

# `influence` moves each gate this far from 1. That is small enough for a layer's KL to be nearly
# the sum of its heads' KLs, and yet far above rounding errors.
_NUDGE = 0.5


def gradient_importance(
    scorer: Scorer, problems: Sequence[Problem], counts: Mapping[Layer, int], means: Means
) -> ByLayer:
    """Return Michel et al.'s importance, which is the mean of |∂loss/∂gate| over the inputs.

    A head's gate is the same one that an ablation closes to remove the head.
    """
    slopes: dict[Layer, list[np.ndarray]] = {layer: [] for layer in counts}
    for problem in problems:
        batch_size = len(problem.positions)
        gates = {
            layer: torch.ones(batch_size, head_count, requires_grad=True)
            for layer, head_count in counts.items()
        }
        with head_outputs(scorer.runner.model, gated(gates, means)), torch.enable_grad():
            loss = _total_loss(scorer, problem)
            gradients = torch.autograd.grad(loss, list(gates.values()), materialize_grads=True)
        for layer, gradient in zip(counts, gradients, strict=True):
            slopes[layer].append(gradient.abs().numpy())
    return {layer: np.concatenate(batches).mean(0) for layer, batches in slopes.items()}


def _total_loss(scorer: Scorer, problem: Problem) -> torch.Tensor:
    outputs = scorer.outputs(problem, with_gradient=True)
    inputs = zip(outputs, problem.targets, problem.positions, strict=True)
    losses = [scorer.loss(output, target, position) for output, target, position in inputs]
    return torch.stack(losses).nansum()


def influence(
    scorer: Scorer,
    problems: Sequence[Problem],
    counts: Mapping[Layer, int],
    means: Means,
    seed: int,
) -> ByLayer:
    """Estimate, without gradients, the KL that removing each head alone would cause.

    One pass for each layer finds the KL of all its heads together. That KL is divided among the
    heads by how much each changes the layer's output, which takes one pass per head of a layer.
    """
    local_effects = {layer: np.zeros(head_count) for layer, head_count in counts.items()}
    shifts: dict[Layer, list[float]] = {layer: [] for layer in counts}
    divergences: list[float] = []
    for problem in problems:
        intact = _add_local_effects(scorer, problem, means, local_effects)
        for (stack, number), head_count in counts.items():
            generators = (
                np.random.default_rng((seed, position, zlib.crc32(stack.encode()), number))
                for position in problem.positions
            )
            # Under random signs, the heads' effects add up without their interactions.
            signs = np.array([generator.choice([-1, 1], head_count) for generator in generators])
            gates = {(stack, number): torch.tensor(1 + _NUDGE * signs)}
            with head_outputs(scorer.runner.model, gated(gates, means)):
                outputs = scorer.outputs(problem)
            shifts[stack, number] += map(scorer.shift, intact, outputs)
            divergences += map(scorer.divergence, intact, outputs)
    total_shift = max(np.nansum(list(shifts.values())), 1e-300)
    kl_per_shift = np.nansum(divergences) / total_shift / _NUDGE**2
    return {
        layer: effects / max(effects.sum(), 1e-300) * np.nanmean(shifts[layer]) * kl_per_shift
        for layer, effects in local_effects.items()
    }


def _add_local_effects(
    scorer: Scorer, problem: Problem, means: Means, totals: ByLayer
) -> list[torch.Tensor]:
    """Add to `totals` how much each head changes its block's output. Return the intact outputs.

    A pass removes one head of every layer. Each block then gets its intact output back, so that no
    layer sees the change of another.
    """
    model = scorer.runner.model
    head: int | None = None  # The hooks remove this head. The first pass removes none.
    intact_by_layer: dict[Layer, Any] = {}
    running: list[tuple[Layer, torch.Tensor]] = []  # the current layer and its real tokens, if any

    def on_output(layer: Layer, site: Site, outputs: torch.Tensor, mask: Callable[[], Any]) -> Any:
        running[:] = [(layer, mask())]
        gates: Any = {} if head is None else {layer: torch.arange(outputs.shape[1]) != head}
        return gated(gates, means)(layer, site, outputs, mask)

    def after_block(_block: Any, _inputs: Any, output: Any) -> Any:
        if not running:  # This block has only cross-attention.
            return output
        layer, is_real = running.pop()
        if head is not None and head < len(totals[layer]):
            changed = _hidden_states(output)
            intact = _hidden_states(intact_by_layer[layer])
            change = ((changed - intact) ** 2).mean(-1) / intact.var(-1).clamp(min=1e-30)
            totals[layer][head] += float(
                change[is_real].sum() if change.shape == is_real.shape else change.sum()
            )
        return _copied(intact_by_layer.setdefault(layer, output))

    block_paths = {_block_path(site) for site in find_sites(model)}
    with ExitStack() as hooks:
        hooks.enter_context(head_outputs(model, on_output))
        for path in block_paths:
            hooks.enter_context(model.get_submodule(path).register_forward_hook(after_block))
        intact_outputs = scorer.outputs(problem)
        for head in range(max(map(len, totals.values()))):  # noqa: B007
            scorer.runner.run(problem.arguments)
    return intact_outputs


def _block_path(site: Site) -> str:
    """Return the path of the innermost numbered module around a site, or else the site's path."""
    numbered = re.match(r".*\.\d+", site.path)
    return numbered[0] if numbered else site.path


def _hidden_states(output: Any) -> torch.Tensor:
    states: torch.Tensor = output if isinstance(output, torch.Tensor) else output[0]
    return states.float()


def _copied(output: Any) -> Any:
    """Copy a block's hidden states, since the next block may change its input in place."""
    if isinstance(output, torch.Tensor):
        return output.clone()
    return output[0].clone(), *output[1:]
