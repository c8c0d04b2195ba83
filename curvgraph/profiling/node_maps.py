"""The dense work on attention maps: tensor operations on the model's device, then one copy each."""

from typing import NamedTuple

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.errors import CurvgraphError
from curvgraph.measures.row_sums import RowSums
from curvgraph.profiling.head_results import Nodes

# Rows are summed in blocks of about this many entries, so that temporary tensors stay small.
ENTRIES_AT_ONCE = 1 << 19
# Its square is still a normal float32. Smaller ones are slow, and add nothing to a sum.
_NEGLIGIBLE = 1e-18


class NodeMaps(NamedTuple):
    """Some heads of one input, among its nodes alone, as arrays (heads, windows, nodes, ...)."""

    attention: np.ndarray  # not renormalised
    sums: RowSums
    values: np.ndarray | None
    outputs: np.ndarray | None  # the values, averaged by the renormalised attention

    def of(self, heads: slice) -> "NodeMaps":
        values, outputs = (None if own is None else own[heads] for own in self[2:])
        return NodeMaps(self.attention[heads], self.sums.of(heads), values, outputs)


def at_nodes(tensor: torch.Tensor, columns: np.ndarray, *axes: int) -> torch.Tensor:
    """Select these tokens along each of the axes. Consecutive ones need no copy."""
    first = int(columns[0]) if len(columns) else 0
    for axis in axes:
        if not len(columns) or columns[-1] - first == len(columns) - 1:
            tensor = tensor.narrow(axis, first, len(columns))
        else:
            tensor = tensor.index_select(axis, torch.as_tensor(columns, device=tensor.device))
    return tensor


class NodeMask:
    """One input's nodes and the keys that each may see, on the device of one layer."""

    def __init__(self, attention: AttentionMap, windows: slice, nodes: Nodes) -> None:
        self.windows, self.nodes = windows, nodes
        self.allowed = at_nodes(attention.allowed[windows], nodes.columns, -2, -1)
        self.dtype = torch.promote_types(attention.probabilities.dtype, torch.float32)
        n, segments = len(nodes.columns), nodes.segments
        size = max(ENTRIES_AT_ONCE // max(len(self.allowed) * n, 1), 1)
        self.blocks = [slice(start, start + size) for start in range(0, max(n, 1), size)]
        # Under a causal mask, a block of rows sees only the first so many keys.
        seen = (np.flatnonzero(nodes.allowed[:, rows].any((0, 1))) for rows in self.blocks)
        self.keys_seen = [int(keys.max(initial=-1)) + 1 for keys in seen]
        groups = segments["prompt"], segments["answer"], nodes.prompt_content
        masks = np.array([nodes.ends[0], np.ones(n), *groups])
        given = torch.as_tensor(masks, dtype=self.dtype, device=self.allowed.device)
        self.queries, self.keys = given[0], given[1:].T
        with torch.autocast(given.device.type, enabled=False):
            self.even_shares, self.shared = self._of_uniform_attention()

    def _of_uniform_attention(self) -> tuple[torch.Tensor, list[np.ndarray]]:
        """The share that each query gives a key, and the last three fields of `RowSums`."""
        counts, columns = [], self.queries.new_zeros(())
        for rows in self.blocks:
            allowed, queries = self.allowed[:, rows].to(self.dtype), self.queries[rows]
            counts.append(allowed @ self.keys)
            shares = queries / counts[-1][..., 0].clamp(min=1)
            columns = columns + torch.stack([shares, queries.expand_as(shares)], -2) @ allowed
        keys = torch.cat(counts, -2)
        shared = [_on_host(own).astype(float) for own in (keys, *columns.unbind(-2))]
        return 1 / keys[..., :1].clamp(min=1), shared


@torch.no_grad()
def read_maps(attention: AttentionMap, mask: NodeMask, heads: list[int], position: int) -> NodeMaps:
    """The result shares no memory with the model's tensors, which may be changed or freed."""
    columns, chosen = mask.nodes.columns, np.array(heads)
    given = at_nodes(at_nodes(attention.probabilities[mask.windows], chosen, 1), columns, -2, -1)
    maps = given.new_empty((len(heads), *mask.allowed.shape), dtype=mask.dtype)
    values = None
    if attention.values is not None:
        values = at_nodes(at_nodes(attention.values[mask.windows], chosen, 1), columns, -2)
        values = values.transpose(0, 1).to(mask.dtype, copy=True).contiguous()
    by_row, outputs, received = [], [], maps.new_zeros(maps.shape[:-1])
    with torch.autocast(maps.device.type, enabled=False):
        for rows, seen in zip(mask.blocks, mask.keys_seen, strict=True):
            maps[:, :, rows, seen:] = 0
            block, allowed = maps[:, :, rows, :seen], mask.allowed[:, rows, :seen].to(mask.dtype)
            # Swin's mask leaves weights of 1e-44 where there should be none.
            torch.mul(given[:, :, rows, :seen].transpose(0, 1), allowed, out=block)
            own = block.diagonal(rows.start, -2, -1)
            own += (totals := block.sum(-1, keepdim=True))[..., 0] == 0
            shares = (block / totals.masked_fill(totals == 0, 1)).clamp_(min=_NEGLIGIBLE)
            received[..., :seen] += mask.queries[rows] @ shares
            outputs += [] if values is None else [shares @ values[..., :seen, :]]
            to_groups, scratch = shares @ mask.keys[:seen, 1:], shares.log()
            logs = scratch.mul_(shares).sum(-1)
            torch.addcmul(shares, allowed, mask.even_shares[:, rows], value=-1, out=scratch)
            squares = scratch.square_().sum(-1)
            by_row.append(torch.stack([totals[..., 0], own, logs, squares, *to_groups.unbind(-1)]))
        found = _on_host(torch.cat([torch.cat(by_row, -1), received[None]])).astype(float)
    _require_finite(found, f"The attention of {attention.module} is NaN", position)
    found[1] /= np.where(found[0] > 0, found[0], 1)
    sums = RowSums(*[*found[1:], mask.nodes.ends[0], mask.nodes.answering, *mask.shared])
    if values is None:
        return NodeMaps(_on_host(maps), sums, None, None)
    points = _on_host(values)
    _require_finite(points, f"The values of {attention.module} are not finite", position)
    return NodeMaps(_on_host(maps), sums, points, _on_host(torch.cat(outputs, -2)))


def _on_host(tensor: torch.Tensor) -> np.ndarray:
    return tensor.cpu().numpy()


def _require_finite(array: np.ndarray, fault: str, position: int) -> None:
    if not np.isfinite(array).all():
        raise CurvgraphError(
            f"{fault} on input {position}: "
            "run in float32 (--dtype), and check the checkpoint's weights."
        )
