"""Which tokens of each input become the nodes of a layer's graphs."""

from typing import Any

import numpy as np
import torch

from curvgraph.attention.maps import AttentionMap
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.loader import InputBatch
from curvgraph.models.tokens import TokenReader
from curvgraph.profiling.head_results import Nodes
from curvgraph.profiling.node_maps import NodeMask, at_nodes
from curvgraph.profiling.options import ProfileOptions


class NodeFinder:
    def __init__(self, options: ProfileOptions, reader: TokenReader) -> None:
        self._options, self._reader = options, reader
        # For each stack, what its first graph looked like.
        self.layouts: dict[str, dict[str, Any]] = {}
        self._latest: tuple[InputBatch, Any, torch.Tensor, list[NodeMask]] | None = None

    def masks(self, attention: AttentionMap, batch: InputBatch) -> list[NodeMask]:
        """One for each input. Most layers have those of the layer before."""
        kind = attention.stack, attention.allowed.device, attention.probabilities.dtype
        if self._latest is not None:
            its_batch, its_kind, allowed, masks = self._latest
            if its_batch is batch and its_kind == kind and torch.equal(allowed, attention.allowed):
                return masks
        windows, remainder = divmod(rows := len(attention.allowed), len(batch.inputs))
        if remainder:
            raise CurvgraphError(
                f"{attention.module} has {rows} maps for {len(batch.inputs)} inputs: "
                "profile this model with a batch size of 1."
            )
        masks = []
        for item in range(len(batch.inputs)):
            own = slice(item * windows, (item + 1) * windows)
            masks.append(NodeMask(attention, own, self._nodes(attention, batch, item, own)))
        self._latest = batch, kind, attention.allowed, masks
        return masks

    def _nodes(self, attention: AttentionMap, batch: InputBatch, item: int, own: slice) -> Nodes:
        is_real = attention.token_mask[own].any(0).cpu().numpy()
        tokens = self._reader.read(batch.arguments, attention.stack, item, len(is_real))
        real = np.flatnonzero(is_real & tokens.unpadded)
        allowed = at_nodes(attention.allowed[own], real, -2, -1).cpu()
        special = None if tokens.special is None else tokens.special[real]
        is_causal = len(real) > 1 and not allowed.triu(1).any()
        if special is not None and is_causal:
            special[0] = True  # A causal model makes a sink of its first position.
        layout = {
            "tokens": len(real),
            "special": None if special is None else int(special.sum()),
            "grid": tokens.grid and list(tokens.grid),
            "windows": len(allowed),
        }
        self.layouts.setdefault(attention.stack, layout)
        kept = np.arange(len(real))
        if self._options.spec.drop_special:
            if special is None:
                raise CurvgraphError(
                    "drop_special needs to know the special tokens of these inputs: pass the "
                    "tokenizer as processor, or batches with a special_tokens_mask."
                )
            kept = kept[~special]
        columns = real[kept]
        grid, cells = self._reader.places(batch.arguments, tokens, allowed.numpy())
        mask, cells = at_nodes(allowed, kept, -2, -1), None if cells is None else cells[:, kept]
        encoded, has_decoder = batch.inputs[item].encoded, "decoder_input_ids" in batch.arguments
        segments = encoded.segments_of(attention.stack, has_decoder, len(real))
        with_choosers = is_causal and self._options.answer_queries == "choosing"
        ends = segments.ends(self._options.segment, with_choosers)[:, kept]
        answering = segments.queries("answer", with_choosers)[kept]
        labels, segments = tokens.labels[columns], segments.at(kept)
        return Nodes(columns, kept, labels, segments, ends, answering, mask.numpy(), grid, cells)
