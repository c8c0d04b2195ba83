"""Following a model's forward passes: which inputs each one has, and whether it trains."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from transformers import PreTrainedModel

from curvgraph.attention.maps import AttentionMap
from curvgraph.models.media import inputs_of_maps, reads_media
from curvgraph.models.preprocessing import decoder_padding
from curvgraph.models.runtime import in_backward_pass, temporary_attribute
from curvgraph.packing import packed_spans, unpacked_rows
from curvgraph.regularizing.nodes import NodeChooser, as_padded_batch

CURVATURES = {"curvature", "curvature-variance"}


class InputMaps(NamedTuple):
    """Which of a layer's maps belong to one input."""

    identity: int  # This seeds the input's draws.
    rows: range  # An input has several rows if it has windows or images.


class Passes:
    """What the meter knows of the pass that is running, or that ran last."""

    def __init__(self, model: nn.Module, nodes: NodeChooser) -> None:
        self.model = model
        self.nodes = nodes
        self.wanted: set[str] = set()  # the quantities to measure; without any, a pass is ignored
        self.needs_gradient = False
        self.arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None  # of the whole model
        self._only_with_gradient = False
        self._is_ignored = False
        self._identities: list[int] = []
        # While a language model with media runs, this holds its config and its arguments.
        self._media_call: tuple[Any, dict[str, Any]] | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        """Hook into the model's forward passes for the length of the block."""
        with ExitStack() as undo:
            for module in self.model.modules():
                is_pretrained = isinstance(module, PreTrainedModel)
                if is_pretrained or module is self.model:
                    undo.enter_context(
                        module.register_forward_pre_hook(self._on_inputs, with_kwargs=True)
                    )
                if is_pretrained and reads_media(module.config):
                    undo.enter_context(
                        module.register_forward_hook(self._forget_media_call, always_call=True)
                    )
                if is_pretrained and hasattr(module, "generate"):
                    undo.enter_context(
                        temporary_attribute(
                            module, "generate", partial(self._generate_unmeasured, module.generate)
                        )
                    )
            try:
                yield
            finally:
                self.arguments = None
                self._media_call = None

    @contextmanager
    def only_with_gradient(self) -> Iterator[None]:
        """Ignore passes without gradients, which a loss may run for a reference or for metrics."""
        self._only_with_gradient = True
        try:
            yield
        finally:
            self._only_with_gradient = False
            self._is_ignored = False

    def is_measured(self) -> bool:
        return bool(self.wanted) and (not self._is_ignored or in_backward_pass())

    def inputs_of(self, attention: AttentionMap) -> list[InputMaps]:
        """Return the inputs that have maps in this layer."""
        row_count = attention.shape[0]
        identities = self._identities
        owners = None  # For each row of maps, this is the index of its input.
        if self._media_call is not None:
            config, arguments = self._media_call
            owners = inputs_of_maps(config, arguments, attention.stack, attention.token_mask)
        if owners is None:
            if not identities or row_count % len(identities):
                identities = list(range(row_count))
            owners = np.arange(row_count) // (row_count // len(identities))
        indices, starts, counts = np.unique(owners, return_index=True, return_counts=True)
        return [
            InputMaps(identities[index], range(start, start + count))
            for index, start, count in zip(indices, starts, counts, strict=True)
        ]

    def _generate_unmeasured(self, generate: Any, *args: Any, **kwargs: Any) -> Any:
        """Generate without measuring: this is not training, and the cache leaves no whole maps."""
        with temporary_attribute(self, "wanted", set()):
            return generate(*args, **kwargs)

    def _on_inputs(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Note a pass's inputs before the model, or a pretrained model within it, runs."""
        given = kwargs
        private_keys = self.nodes.private_keys
        kwargs = {name: argument for name, argument in given.items() if name not in private_keys}
        if not self.wanted or in_backward_pass():
            return args, kwargs
        if module is self.model:
            self._is_ignored = self._only_with_gradient and not torch.is_grad_enabled()
        if self._is_ignored:
            return args, kwargs
        if module is self.model or self.arguments is None:  # A frozen part may run under no_grad.
            self.needs_gradient = torch.is_grad_enabled()
        config = module.config if isinstance(module, PreTrainedModel) else None
        has_media = reads_media(config) and kwargs.get("input_ids") is not None
        if has_media:
            ids = as_padded_batch(kwargs["input_ids"], kwargs, fill=-1)
            self._media_call = config, kwargs | {"input_ids": ids}
        # A media model's towers are skipped, since their arguments do not have one row per input.
        if has_media or self._media_call is None:
            by_content = bool(self.wanted & CURVATURES)
            self._identities = _identify_inputs(args, kwargs, by_content)
        if module is self.model:
            self.arguments = args, given
            self.nodes.begin_pass(module, args, given)
        return args, kwargs | decoder_padding(module, kwargs)

    def _forget_media_call(self, *_: Any) -> None:
        self._media_call = None


def _identify_inputs(args: tuple[Any, ...], kwargs: dict[str, Any], by_content: bool) -> list[int]:
    """Number each input, so that its draws do not depend on the batch that it is in."""
    main_inputs = [kwargs.get(name) for name in ("input_ids", "pixel_values", "input_features")]
    candidates = (*main_inputs, *args, *kwargs.values())
    tensors = [argument for argument in candidates if isinstance(argument, torch.Tensor)]
    if not tensors:
        return []
    inputs = tensors[0].detach()
    mask = kwargs.get("attention_mask")
    spans = packed_spans(kwargs | {"input_ids": inputs})
    rows = unpacked_rows(inputs, spans) if spans else list(inputs)
    if not by_content:
        return list(range(len(rows)))
    if not spans and isinstance(mask, torch.Tensor) and mask.shape == inputs.shape[:2]:
        token_masks = mask.bool().to(inputs.device)
        rows = [row[is_real] for row, is_real in zip(rows, token_masks, strict=True)]
    return [zlib.crc32(row.float().cpu().numpy().tobytes()) for row in rows]
