"""The dense work on attention maps: tensor operations on the model's device, then one copy each."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.attention.rebuilt_maps import RebuiltMap
from curvgraph.attention.visibility import Index, as_index
from curvgraph.errors import CurvgraphError
from curvgraph.measures.row_sums import RowSums
from curvgraph.profiling.cpu_logits import CpuLogits
from curvgraph.profiling.cpu_softmax import sum_softmax
from curvgraph.profiling.node_masks import Block, NodeMask


class NodeMaps(NamedTuple):
    """Some heads of one input, among its nodes alone, as arrays (heads, windows, nodes, ...)."""

    attention: np.ndarray | None  # not renormalised; None if the maps are too long to keep
    sums: RowSums
    values: np.ndarray | None
    outputs: np.ndarray | None  # the values, averaged by the renormalised attention

    def of(self, heads: slice) -> "NodeMaps":
        return NodeMaps(
            attention=None if self.attention is None else self.attention[heads],
            sums=self.sums.of(heads),
            values=None if self.values is None else self.values[heads],
            outputs=None if self.outputs is None else self.outputs[heads],
        )


# Such a function gets each block, its weights (windows, heads, rows, keys), and their sums
# (windows, heads, rows, 1).
OnBlock = Callable[[Block, torch.Tensor, torch.Tensor], None]


@torch.no_grad()
def read_maps(attention: AttentionMap, mask: NodeMask, heads: list[int], position: int) -> NodeMaps:
    """Sum the rows of these heads' maps on one input, and copy the maps and sums to the host.

    The result shares no memory with the model's tensors, which may be changed or freed.
    """
    window_count, n = mask.nodes.is_real.shape
    maps = mask.keys.new_empty(len(heads), window_count, n, n)

    def keep(block: Block, weights: torch.Tensor, _: torch.Tensor) -> None:
        rows = maps[:, :, block.rows]
        rows[..., : block.keys.start] = 0
        rows[..., block.keys] = weights.transpose(0, 1)
        rows[..., block.keys.stop :] = 0

    sums, _ = sum_rows(attention, mask, heads, position, keep)
    return sums._replace(attention=_on_host(maps))


@torch.no_grad()
def sum_rows(
    attention: AttentionMap,
    mask: NodeMask,
    heads: list[int],
    position: int,
    on_block: OnBlock,
    cpu_logits: CpuLogits | None = None,
) -> tuple[NodeMaps, np.ndarray]:
    """Go through these heads' maps block by block, and keep only sums.

    The second result is the attention (heads, windows, n) that each node receives from all nodes.
    `cpu_logits` can give the logits of a single map.
    """
    window_count, n = mask.nodes.is_real.shape
    head_index = as_index(np.array(heads), mask.device)
    tokens = mask.in_map(slice(None))
    values = attention._value_rows(mask.windows, head_index, tokens)
    outputs = kernel_outputs = None
    if values is not None:
        values = values.to(mask.dtype, copy=True, memory_format=torch.contiguous_format)
        outputs = torch.empty_like(values)
        if mask.has_all_keys:
            kernel_outputs = attention._output_rows(mask.windows, head_index, tokens)
        if kernel_outputs is not None:
            outputs.copy_(kernel_outputs)
    # The fields of `_BlockSums` come first, and then what the two sets of queries send to each key.
    sums = mask.keys.new_zeros(window_count, len(heads), len(_BlockSums._fields) + 2, n)
    sum_block: Callable[..., tuple[torch.Tensor, torch.Tensor]] = _sum_block
    if suits_cpu_kernels(attention, mask):
        sum_block = partial(_sum_block_on_cpu, cpu_logits=cpu_logits)
    with torch.autocast(mask.device.type, enabled=False):
        for block in mask.blocks:
            weights, totals = sum_block(attention, mask, head_index, block, sums)
            on_block(block, weights, totals)
            if values is not None and outputs is not None and kernel_outputs is None:
                outputs[:, :, block.rows] = (weights @ values[:, :, block.keys]).div_(totals)
    *by_query, received, received_from_all = _on_host(sums).transpose(2, 1, 0, 3).astype(float)
    _require_finite(received_from_all, f"The attention of {attention.module} is NaN", position)
    row_sums = RowSums(
        **dict(zip(_BlockSums._fields, by_query, strict=True)),
        received=received,
        queries=mask.nodes.ends[0],
        answering=mask.nodes.answering,
        keys=mask.uniform.keys,
        uniformly_received=mask.uniform.uniformly_received,
        viewers=mask.uniform.viewers,
    )
    if values is None or outputs is None:
        return NodeMaps(None, row_sums, values=None, outputs=None), received_from_all
    host_values, host_outputs = (_on_host(vectors).swapaxes(0, 1) for vectors in (values, outputs))
    _require_finite(host_values, f"The values of {attention.module} are not finite", position)
    return NodeMaps(None, row_sums, host_values, host_outputs), received_from_all


class _BlockSums(NamedTuple):
    """The fields of `RowSums` that have the same names, for one block of rows."""

    self_attention: torch.Tensor
    logs: torch.Tensor
    squares: torch.Tensor
    to_prompt: torch.Tensor
    to_answer: torch.Tensor
    to_content: torch.Tensor
    largest_logits: torch.Tensor


def suits_cpu_kernels(attention: AttentionMap, mask: NodeMask) -> bool:
    """Whether the kernels of `cpu_softmax` can read this map."""
    is_float32_on_cpu = mask.device.type == "cpu" and mask.dtype == torch.float32
    return is_float32_on_cpu and isinstance(attention, RebuiltMap)


def _sum_block_on_cpu(
    attention: RebuiltMap,
    mask: NodeMask,
    heads: Index,
    block: Block,
    sums: torch.Tensor,
    cpu_logits: CpuLogits | None,
) -> tuple[torch.Tensor, torch.Tensor]:
    """Do what `_sum_block` does, in one compiled pass."""
    if cpu_logits is None:
        places = block.queries_in_map, block.keys_in_map
        tile = attention._source.compute(mask.windows, heads, *places).numpy()
    else:
        queries = np.arange(block.rows.start, block.rows.stop)
        tile = cpu_logits.compute(queries, block.keys)[None, None]
    segment_keys = mask.keys.numpy()[1:]
    totals = sum_softmax(
        tile,
        block.rows.start,
        block.keys.start,
        np.ascontiguousarray(block.is_hidden.numpy()),
        block.partly_hidden.start,
        mask.uniform.shares.numpy()[:, 0, :, 0],
        mask.queries.numpy(),
        segment_keys if mask.has_segments else segment_keys[:0],
        sums.numpy(),
    )
    return torch.from_numpy(tile), torch.from_numpy(totals[..., None])


def _sum_block(
    attention: AttentionMap, mask: NodeMask, heads: Index, block: Block, sums: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor]:
    """Enter a block in `sums`. Return its weights, and the sum (..., rows, 1) of each row."""
    weights, logs, largest_logits = attention._weights(
        mask.windows, heads, block.queries_in_map, block.keys_in_map, block.hide
    )
    if mask.has_padding:
        block.hide(weights, 0.0)
    totals = weights.sum(-1, keepdim=True)
    # A query that attends to nothing attends to itself. This writes into the weights.
    is_empty = totals[..., 0] == 0
    diagonal_offset = block.rows.start - block.keys.start
    diagonal = weights.diagonal(diagonal_offset, -2, -1)
    diagonal += is_empty
    logs.diagonal(diagonal_offset, -2, -1).masked_fill_(is_empty, 0.0)
    totals += is_empty[..., None]
    total = totals[..., 0]

    weighted_logs = logs.mul_(weights).sum(-1)
    deviations = torch.sub(weights, totals * mask.uniform.shares[:, :, block.rows], out=logs)
    block.hide(deviations, 0.0)
    to_prompt = to_answer = to_content = torch.zeros_like(total)
    if mask.has_segments:
        to_groups = mask.keys[1:, block.keys] @ weights.mT / totals.mT
        to_prompt, to_answer, to_content = to_groups.unbind(-2)
    block_sums = _BlockSums(
        self_attention=diagonal / total,
        logs=weighted_logs / total - total.log(),
        squares=(torch.linalg.vector_norm(deviations, dim=-1) / total).square(),
        to_prompt=to_prompt,
        to_answer=to_answer,
        to_content=to_content,
        largest_logits=largest_logits,
    )
    sums[:, :, :-2, block.rows] = torch.stack(block_sums, -2)
    sums[:, :, -2:, block.keys] += (mask.queries[:, block.rows] / totals.mT) @ weights
    return weights, totals


def _on_host(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _require_finite(array: np.ndarray, fault: str, position: int) -> None:
    if not np.isfinite(array).all():
        raise CurvgraphError(
            f"{fault} on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
