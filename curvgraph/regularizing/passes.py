"""Following a model's forward passes: which inputs each one has, and whether it trains."""

import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel

from curvgraph.attention.maps import AttentionMap
from curvgraph.models.media import inputs_of_maps, reads_media
from curvgraph.models.preprocessing import decoder_padding
from curvgraph.models.runtime import in_backward_pass, setting
from curvgraph.packing import packed_spans, unpacked_rows
from curvgraph.regularizing.segment_ends import SEGMENT_ENDS, SegmentEnds

CURVATURES = {"curvature", "curvature-variance"}


class InputMaps(NamedTuple):
    identity: int  # seeds the input's draws
    rows: range  # of a layer's maps; several if it has windows or images


class Passes:
    """What the meter knows of the pass that is running, or that ran last."""

    def __init__(self, model: nn.Module) -> None:
        self.model = model
        self.wanted: set[str] = set()  # the quantities to measure; without any, a pass is ignored
        self.needs_gradient = False
        self.arguments: tuple[tuple[Any, ...], dict[str, Any]] | None = None  # of the whole model
        self.segment: SegmentEnds | None = None
        self._only_with_gradient = self._is_ignored = False
        self._identities: list[int] = []
        # The config and the arguments of a language model with media, while it runs.
        self._with_media: tuple[Any, dict[str, Any]] | None = None

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            for module in self.model.modules():
                is_pretrained = isinstance(module, PreTrainedModel)
                if is_pretrained or module is self.model:
                    undo.enter_context(
                        module.register_forward_pre_hook(self._on_inputs, with_kwargs=True)
                    )
                if is_pretrained and reads_media(module.config):
                    undo.enter_context(module.register_forward_hook(self._on_end, always_call=True))
                if is_pretrained and hasattr(module, "generate"):
                    undo.enter_context(
                        setting(module, "generate", partial(self._unmeasured, module.generate))
                    )
            try:
                yield
            finally:
                self.arguments = self._with_media = None

    @contextmanager
    def only_with_gradient(self) -> Iterator[None]:
        """Ignore passes without gradients, which a loss may run for a reference or for metrics."""
        self._only_with_gradient = True
        try:
            yield
        finally:
            self._only_with_gradient = self._is_ignored = False

    def is_measured(self) -> bool:
        return bool(self.wanted) and (not self._is_ignored or in_backward_pass())

    def inputs_of(self, attention: AttentionMap) -> list[InputMaps]:
        """The inputs that have maps in this layer."""
        rows, identities, owners = len(attention.probabilities), self._identities, None
        if self._with_media is not None:
            owners = inputs_of_maps(*self._with_media, attention.stack, attention.token_mask)
        if owners is None:
            if not identities or rows % len(identities):
                identities = list(range(rows))
            owners = np.arange(rows) // (rows // len(identities))
        inputs = zip(*np.unique(owners, return_index=True, return_counts=True), strict=True)
        return [
            InputMaps(identities[item], range(start, start + count))
            for item, start, count in inputs
        ]

    def _unmeasured(self, generate: Any, *args: Any, **kwargs: Any) -> Any:
        """Generation is no training pass, and with its cache it has no whole maps."""
        with setting(self, "wanted", set()):
            return generate(*args, **kwargs)

    def _on_inputs(
        self, module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if SEGMENT_ENDS in kwargs:
            kwargs = dict(kwargs)
            self.segment = kwargs.pop(SEGMENT_ENDS)
        if not self.wanted or in_backward_pass():
            return args, kwargs
        if module is self.model:
            self._is_ignored = self._only_with_gradient and not torch.is_grad_enabled()
        if self._is_ignored:
            return args, kwargs
        if module is self.model or self.arguments is None:  # A frozen part may run under no_grad.
            self.needs_gradient = torch.is_grad_enabled()
        config = module.config if isinstance(module, PreTrainedModel) else None
        if has_media := reads_media(config) and kwargs.get("input_ids") is not None:
            ids = kwargs["input_ids"]
            if spans := packed_spans(kwargs):
                ids = pad_sequence(unpacked_rows(ids, spans), True, -1)
            self._with_media = config, kwargs | {"input_ids": ids}
        if has_media or self._with_media is None:  # Its towers' arguments have no row an input.
            self._identities = _identify(args, kwargs, bool(self.wanted & CURVATURES))
        if module is self.model:
            self.arguments = args, kwargs
        return args, kwargs | decoder_padding(module, kwargs)

    def _on_end(self, *_: Any) -> None:
        self._with_media = None


def _identify(args: tuple[Any, ...], kwargs: dict[str, Any], by_content: bool) -> list[int]:
    """A number for each input, so that its draws do not depend on the batch that it is in."""
    given = [kwargs.get(name) for name in ("input_ids", "pixel_values", "input_features")]
    tensors = [x for x in (*given, *args, *kwargs.values()) if isinstance(x, torch.Tensor)]
    if not tensors:
        return []
    inputs, mask = tensors[0].detach(), kwargs.get("attention_mask")
    spans = packed_spans(kwargs | {"input_ids": inputs})
    rows = unpacked_rows(inputs, spans) if spans else list(inputs)
    if not by_content:
        return list(range(len(rows)))
    if not spans and isinstance(mask, torch.Tensor) and mask.shape == inputs.shape[:2]:
        rows = [row[real] for row, real in zip(rows, mask.bool().to(inputs.device), strict=True)]
    return [zlib.crc32(row.float().cpu().numpy().tobytes()) for row in rows]
