"""Hands computed curvature to torch, with its gradient."""

from typing import Any

import numpy as np
import torch

from curvgraph.geometry.gradients import attention_gradient
from curvgraph.geometry.parallel import map_threads
from curvgraph.geometry.spec import GraphSpec


class _Curvature(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any,
        attention: torch.Tensor,
        curvature: np.ndarray,
        is_node: np.ndarray,
        spec: GraphSpec,
        threads: int,
    ) -> torch.Tensor:
        ctx.save_for_backward(attention)
        ctx.problem = (~np.isnan(curvature), is_node, spec, threads)
        dtype = torch.float32 if attention.device.type == "mps" else torch.float64
        return torch.from_numpy(curvature).to(dtype).to(attention.device)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, upstream: torch.Tensor) -> tuple[torch.Tensor, None, None, None, None]:
        # Plans are solved again here: keeping them would take n³ numbers a map.
        (attention,) = ctx.saved_tensors
        computed, is_node, spec, threads = ctx.problem
        maps = attention.detach().cpu().double().numpy()
        by_curvature = np.where(computed, upstream.cpu().double().numpy(), 0.0)
        gradient = np.zeros_like(maps)

        def differentiate(index: tuple[int, ...]) -> None:
            nodes = np.ix_(is_node[index], is_node[index])
            by_edge = by_curvature[index][nodes]
            by_edge = np.triu(by_edge + by_edge.T)
            pairs = np.argwhere(by_edge)
            if len(pairs):
                gradient[index][nodes] = attention_gradient(
                    maps[index][nodes], spec, pairs, by_edge[pairs[:, 0], pairs[:, 1]]
                )

        map_threads(differentiate, list(np.ndindex(maps.shape[:-2])), threads)
        # A weight near 0 has a huge gradient, which must not overflow in half precision.
        largest = torch.finfo(attention.dtype).max / 4
        result = torch.from_numpy(gradient.clip(-largest, largest)).to(attention.dtype)
        return result.to(attention.device), None, None, None, None


def attach_gradient(
    attention: torch.Tensor,
    curvature: np.ndarray,
    is_node: np.ndarray,
    spec: GraphSpec,
    threads: int,
) -> torch.Tensor:
    result: torch.Tensor = _Curvature.apply(attention, curvature, is_node, spec, threads)
    return result
