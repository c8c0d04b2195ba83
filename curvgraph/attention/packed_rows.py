"""Keeping the sequences of a packed row apart while a model runs.

Flash attention does that from the positions alone. SDPA and eager attention need a mask, which many
models do not build.
"""

import inspect
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn
from transformers import PreTrainedModel

from curvgraph.attention.sites import Site
from curvgraph.errors import CurvgraphError
from curvgraph.models.runtime import in_backward_pass, is_checkpointing
from curvgraph.models.transformers_internals import implementation_of
from curvgraph.packing import Span, packed_spans


@dataclass(frozen=True)
class Packing:
    """How the rows of one call hold their sequences."""

    spans: tuple[Span, ...] = ()
    has_own_mask: bool = False  # The caller's mask says what each token sees, and is left as it is.
    is_real: torch.Tensor | None = field(default=None, compare=False)  # (rows, n), if it is known

    def crossings(self, like: torch.Tensor) -> torch.Tensor:
        """Return booleans (rows, n, n), true from a query to the keys of the other sequences.

        `like` is any tensor (rows, n, ...) of the batch.
        """
        rows, n = like.shape[:2]
        numbers = sequence_numbers(self.spans, rows, n, like.device)
        of_query, of_key = numbers[:, :, None], numbers[:, None]
        return (of_query != of_key) & (of_query > 0)


def sequence_numbers(spans: Sequence[Span], rows: int, n: int, device: Any) -> torch.Tensor:
    """Give each token (rows, n) the number of its sequence, from 1, or 0 if it lies in none."""
    numbers = torch.zeros(rows, n, dtype=torch.long, device=device)
    for number, (row, start, end) in enumerate(spans, 1):
        numbers[row, start:end] = number
    return numbers


class PackedRows:
    """Tracks how the rows are packed in the forward pass that each attention module runs in."""

    def __init__(self, model: nn.Module, sites: Sequence[Site]) -> None:
        self._owners = {site.path: _owner(model, site) for site in sites}
        self._running: dict[tuple[int, nn.Module], Packing] = {}  # by thread and owner
        # These are the packings of the passes that gradient checkpointing will repeat.
        self._to_repeat: dict[nn.Module, set[Packing]] = {}
        self._has_repeated = False

    @contextmanager
    def attached(self) -> Iterator[None]:
        with ExitStack() as undo:
            for owner in set(self._owners.values()):
                parameter_names = list(inspect.signature(owner.forward).parameters)
                begin = partial(self._begin, parameter_names)
                undo.enter_context(owner.register_forward_pre_hook(begin, with_kwargs=True))
                undo.enter_context(owner.register_forward_hook(self._end, always_call=True))
            yield

    def of(self, site: Site) -> Packing:
        """Return the packing of the forward pass that this attention module is running in."""
        owner = self._owners[site.path]
        running = self._running.get((threading.get_ident(), owner))
        if running is not None:
            return running
        if not in_backward_pass():
            return Packing()
        self._has_repeated = True
        packings = self._to_repeat.get(owner, {Packing()})
        if len(packings) > 1:
            raise CurvgraphError(
                "Gradient checkpointing cannot repeat several passes whose rows are packed "
                "differently: call backward() after each pass."
            )
        return next(iter(packings))

    def separated(self, site: Site, arguments: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments to replace, so that no token sees another sequence."""
        packing = self.of(site)
        if not packing.spans or packing.has_own_mask:
            return {}
        implementation = implementation_of(self._owners[site.path])
        if implementation not in (None, "eager", "sdpa"):
            return {}  # Other kernels take no such mask. The map shows whether they separate.
        hidden_states = next(
            value for value in arguments.values() if isinstance(value, torch.Tensor)
        )
        mask = arguments.get("attention_mask")
        takes_pairs = "attention_mask" in arguments and (mask is None or mask.ndim == 4)
        if not takes_pairs or hidden_states.ndim != 3:
            raise CurvgraphError(
                f"{type(site.module).__name__} cannot keep the sequences of a packed row apart: "
                "give it a padded batch."
            )
        hidden_pairs = packing.crossings(hidden_states)[:, None]
        if mask is None and implementation == "sdpa":
            # SDPA's causal flag gives way to a mask, which must then be causal itself.
            is_seen = ~hidden_pairs
            is_causal = arguments.get("is_causal", getattr(site.module, "is_causal", True))
            return {"attention_mask": is_seen.tril() if is_causal else is_seen}
        mask = hidden_states.new_zeros(()) if mask is None else mask[..., : hidden_states.shape[1]]
        if not mask.is_floating_point():
            return {"attention_mask": mask.masked_fill(hidden_pairs, 0)}
        return {"attention_mask": torch.where(hidden_pairs, torch.finfo(mask.dtype).min, mask)}

    def _begin(self, parameter_names: list[str], owner: nn.Module, args: Any, kwargs: Any) -> None:
        arguments = dict(zip(parameter_names, args, strict=False)) | kwargs
        spans = tuple(packed_spans(arguments))
        mask = arguments.get("attention_mask")
        packing = Packing(
            spans,
            has_own_mask=bool(spans) and getattr(mask, "ndim", 0) > 2,
            is_real=_real_tokens(owner, arguments),
        )
        self._running[threading.get_ident(), owner] = packing
        if torch.is_grad_enabled() and not in_backward_pass() and is_checkpointing(owner):
            if self._has_repeated:
                self._to_repeat = {}
                self._has_repeated = False
            self._to_repeat[owner] = {packing} | self._to_repeat.get(owner, set())

    def _end(self, owner: nn.Module, *_: Any) -> None:
        self._running.pop((threading.get_ident(), owner), None)


def _real_tokens(owner: Any, arguments: dict[str, Any]) -> torch.Tensor | None:
    """Mark the tokens that are not padding, by the batch's attention mask.

    Without a mask, some models take their pad token for padding.
    """
    mask = arguments.get("attention_mask")
    if mask is not None:
        return mask != 0 if isinstance(mask, torch.Tensor) and mask.ndim == 2 else None
    ids = arguments.get("input_ids")
    if not isinstance(ids, torch.Tensor):
        return None
    pad_token = getattr(getattr(owner, "config", None), "pad_token_id", None)
    return ids != (-1 if pad_token is None else pad_token)


def _owner(model: nn.Module, site: Site) -> nn.Module:
    """The innermost transformers model around an attention module, which takes the positions."""
    parts = site.path.split(".")
    ancestors = (model.get_submodule(".".join(parts[:end])) for end in reversed(range(len(parts))))
    return next((module for module in ancestors if isinstance(module, PreTrainedModel)), model)
