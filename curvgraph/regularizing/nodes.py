"""Which tokens of a pass are the nodes of its graphs, and which edges a penalty is about."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn.utils.rnn import pad_sequence

from curvgraph.attention.maps import AttentionMap
from curvgraph.contents import NO_LABEL
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.models.tokens import TokenReader
from curvgraph.packing import packed_spans, unpacked_rows
from curvgraph.regularizing.segment_ends import SEGMENT_ENDS

_SEGMENTS_FROM_LABELS = ("answer", "prompt")
_SPECIAL_TOKENS_UNKNOWN = (
    "drop_special needs to know the special tokens of these inputs: give the Regularizer the "
    "tokenizer as processor, and the model its input_ids."
)


class Nodes(NamedTuple):
    """Masks of one layer's tokens. Each is None where it would hold every real token."""

    is_node: np.ndarray | None = None  # (maps, n)
    ends: np.ndarray | None = None  # (maps, 2, n): where an edge starts from, and may go to

    @property
    def is_query(self) -> np.ndarray | None:
        """The nodes whose rows the variance and the sink mass are taken over."""
        return self.is_node if self.ends is None else self.ends[:, 0]

    def of_maps(self, rows: list[int]) -> "Nodes":
        return Nodes(*(None if mask is None else mask[rows] for mask in self))

    def masks(self, token_mask: torch.Tensor) -> tuple[np.ndarray, np.ndarray]:
        """Return `is_node` and `is_query`, with the real tokens in place of None."""
        is_node = token_mask.cpu().numpy() if self.is_node is None else self.is_node
        return is_node, is_node if self.is_query is None else self.is_query


class NodeChooser:
    """Finds the special tokens and the segments in the arguments of a forward pass."""

    def __init__(
        self, drop_special: bool, segment: str | None, with_choosers: bool, processor: Any
    ) -> None:
        self.drop_special = drop_special
        self.segments = segment.split(":") if segment else []
        self.with_choosers = with_choosers
        self.processor = processor
        # A Trainer leaves its batch here, since it may keep the labels from the model.
        self.batch: Mapping[str, Any] = {}
        self._model: Any = None
        self._reader: TokenReader | None = None
        self._arguments: dict[str, Any] = {}
        self._nodes_by_layout: dict[tuple[str, int, int], Nodes] = {}

    @property
    def private_keys(self) -> set[str]:
        """The entries of a batch that are meant for the regularizer, and not for the model."""
        masked_segments = set(self.segments) - set(_SEGMENTS_FROM_LABELS)
        return {SEGMENT_ENDS, *map(_mask_key, masked_segments)}

    def begin_pass(self, model: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._model = pretrained_part(model)
        main_input = {self._model.main_input_name: args[0]} if args else {}
        given = {name: argument for name, argument in kwargs.items() if argument is not None}
        self._arguments = {**self.batch, **main_input, **given}
        self._nodes_by_layout = {}

    def of(self, attention: AttentionMap) -> Nodes:
        """Return the nodes of maps that are unpacked. Layers of one layout share them."""
        layout = attention.stack, attention.shape[0], attention.shape[-1]
        if layout not in self._nodes_by_layout:
            is_node = self._ordinary_tokens(attention) if self.drop_special else None
            ends = self._ends(attention)
            if ends is not None and is_node is not None:
                ends &= is_node[:, None]
            self._nodes_by_layout[layout] = Nodes(is_node, ends)
        return self._nodes_by_layout[layout]

    def _ends(self, attention: AttentionMap) -> np.ndarray | None:
        if SEGMENT_ENDS in self._arguments:  # A fine-tuning run knows its inputs' segments.
            return np.asarray(self._arguments[SEGMENT_ENDS].of(attention))
        if not self.segments:
            return None
        ends = np.repeat(_real_tokens(attention)[:, None], 2, axis=1)
        for end, segment in enumerate(self.segments):
            ends[:, end] &= self._queries_of(segment, attention)
        return ends

    def _queries_of(self, segment: str, attention: AttentionMap) -> np.ndarray | bool:
        if attention.stack == "vision":
            return False
        is_encoder_decoder = self._model is not None and self._model.config.is_encoder_decoder
        is_decoder = is_encoder_decoder and attention.stack == "decoder"
        if segment not in _SEGMENTS_FROM_LABELS:
            if is_decoder:  # A mask describes the encoder's tokens.
                return False
            return np.asarray(self._by_token(_mask_key(segment), segment, attention, 0) != 0)
        if is_encoder_decoder and not is_decoder:
            return segment == "prompt"

        key = "shift_labels" if "shift_labels" in self._arguments else "labels"
        has_label = self._by_token(key, segment, attention, NO_LABEL) != NO_LABEL
        # A shifted label stands one place before its token, so the last one needs a further column.
        is_shifted = key == "shift_labels" or is_decoder
        with_further_column = np.pad(has_label, ((0, 0), (1, 0) if is_shifted else (0, 1)))
        is_answer, precedes_answer = with_further_column[:, :-1], with_further_column[:, 1:]
        if segment == "prompt":
            if is_decoder:  # It reads nothing but the answer.
                return False
            return np.asarray(~np.logical_or.accumulate(is_answer, axis=1))
        if self.with_choosers and not attention._visibility.looks_ahead():
            return np.asarray(is_answer | precedes_answer)
        return is_answer

    def _by_token(self, key: str, segment: str, attention: AttentionMap, fill: int) -> np.ndarray:
        """Return an entry of the batch with a number for each token, as a row for each map."""
        entry = self._arguments.get(key)
        if isinstance(entry, torch.Tensor) and entry.ndim == 2:
            entry = as_padded_batch(entry, self._arguments, fill)
        if getattr(entry, "shape", None) != attention.token_mask.shape:
            raise CurvgraphError(
                f"The segment {segment} is read from `{key}`, with a number for each token: "
                "put that in the batch that the regularizer's model gets."
            )
        return np.asarray(torch.as_tensor(entry).cpu())

    def _ordinary_tokens(self, attention: AttentionMap) -> np.ndarray:
        """Return a mask of the real tokens that are not special, as a profile finds them."""
        is_node = _real_tokens(attention).copy()
        is_causal = not attention._visibility.looks_ahead()
        if self._model is None:
            raise CurvgraphError(_SPECIAL_TOKENS_UNKNOWN)
        if self._reader is None:
            has_text = "input_ids" in self._arguments or self._model.config.is_encoder_decoder
            self._reader = TokenReader(self._model, self.processor if has_text else None)
        arguments = self._token_arguments()
        for row, is_real in enumerate(is_node):
            is_special = self._reader.read(arguments, attention.stack, row, len(is_real)).special
            if is_special is None:
                raise CurvgraphError(_SPECIAL_TOKENS_UNKNOWN)
            if is_causal:  # A causal model makes a sink of its first position.
                is_special[is_real.argmax()] = True
            is_node[row] &= ~is_special
        return is_node

    def _token_arguments(self) -> dict[str, Any]:
        """Return the arguments that tell which token is which."""
        given, model = self._arguments, self._model
        arguments: dict[str, Any] = {
            key: given[key] for key in ("pixel_values", "inputs_embeds") if key in given
        }
        for key in given.keys() & {"input_ids", "decoder_input_ids", "special_tokens_mask"}:
            arguments[key] = as_padded_batch(given[key], given, 0)
        makes_decoder_ids = hasattr(model, "prepare_decoder_input_ids_from_labels")
        if makes_decoder_ids and "labels" in given and "decoder_input_ids" not in given:
            ids = model.prepare_decoder_input_ids_from_labels(given["labels"])
            arguments["decoder_input_ids"] = ids
        return arguments


def as_padded_batch(entry: torch.Tensor, arguments: Mapping[str, Any], fill: int) -> torch.Tensor:
    """Give each sequence its own row of `entry`, if the `arguments` hold packed rows."""
    spans = packed_spans(arguments)
    if not spans:
        return entry
    return pad_sequence(unpacked_rows(entry, spans), batch_first=True, padding_value=fill)


def _mask_key(segment: str) -> str:
    return f"{segment}_tokens"


def _real_tokens(attention: AttentionMap) -> np.ndarray:
    return attention.token_mask.cpu().numpy()
