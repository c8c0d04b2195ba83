"""Letting a model answer: greedily, in batches, and with its key-value cache."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers

from curvgraph.contents import TEMPLATE, WRITTEN_BY_THE_MODEL, Encoded, Segments, Text, split_answer
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import MAX_TOKENS
from curvgraph.models.chat_templates import with_tokens
from curvgraph.models.runner import failing_clearly, placed
from curvgraph.models.runtime import NEEDS_WHOLE_MAPS, evaluating, setting
from curvgraph.models.task_heads import require_language_head
from curvgraph.models.text_encoder import TextEncoder, position_count

# What a checkpoint's settings say of its tokens. Its sampling and its penalties are not taken.
_OWN_TOKENS = (
    *("bos_token_id", "decoder_start_token_id", "forced_bos_token_id"),
    *("suppress_tokens", "begin_suppress_tokens", "bad_words_ids", "sequence_bias"),
)
_THINK, _END_OF_THINKING = "<think>", "</think>"
_TOKENS_OF_A_MARKER = 12


class Answerer(TextEncoder):
    """Encodes each input as a prompt, and completes a batch with the model's own answers."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        max_length: int | None,
        segment: str | None,
        tokens: int,
        stops: Sequence[str],
    ) -> None:
        require_language_head(model)
        super().__init__(model, processor, max_length, segment)
        self.tokens, self.stops = tokens, stops
        room = min(position_count(model) or MAX_TOKENS, MAX_TOKENS) - tokens
        if room <= self.tokenizer.num_special_tokens_to_add():
            raise CurvgraphError(
                f"An answer of {tokens:,} tokens leaves no room for a prompt in the model's "
                f"{room + tokens:,} positions: lower --generate."
            )
        self.limit = self.limit if self.has_decoder else min(self.limit, room)

    def encode(self, content: Text) -> Encoded:
        prompt, given = split_answer(content)
        encoded = self.require_segment(self.prompt(prompt), WRITTEN_BY_THE_MODEL)
        replaced = "the model's own answer takes the place of the one in the data"
        return encoded.with_remarks(*[replaced] * bool(given))

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        # A decoder goes on from the end of each row, so there its padding must be on the left.
        side = "right" if self.has_decoder else "left"
        arguments = placed(self.collate([own.arguments for own in batch], side), self.model)
        start = 1 if self.has_decoder else arguments["input_ids"].shape[1]
        own = self.model.generation_config
        greedy = transformers.GenerationConfig(
            max_new_tokens=self.tokens,
            eos_token_id=self.stop_tokens or None,
            pad_token_id=(self.stop_tokens or [0])[0],
            use_cache=not any(hasattr(part, NEEDS_WHOLE_MAPS) for part in self.model.modules()),
            **{name: getattr(own, name, None) for name in _OWN_TOKENS},
        )

        def has_stopped(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            answers = (
                row[self._reasoning_length(row, self._reasons_first(prompt)) :]
                for prompt, row in zip(batch, ids[:, start:].tolist(), strict=True)
            )
            stops = [self._stop_in(self._text_of(answer)) is not None for answer in answers]
            return torch.tensor(stops, device=ids.device)

        criteria = transformers.StoppingCriteriaList([has_stopped] * bool(self.stops))
        with (
            setting(self.model, "generation_config", greedy),
            evaluating(self.model),
            failing_clearly(self.model),
        ):
            rows = self.model.generate(**arguments, stopping_criteria=criteria).tolist()
        return [
            self._answered(prompt, row[start - 1], row[start:])
            for prompt, row in zip(batch, rows, strict=True)
        ]

    def _answered(self, prompt: Encoded, previous: int, ids: list[int]) -> Encoded:
        ids = ids[: next((k + 1 for k, token in enumerate(ids) if token in self.stop_tokens), None)]
        reasons_first = self._reasons_first(prompt)
        reasoned = self._reasoning_length(ids, reasons_first)
        text = self._text_of(ids[reasoned:])
        has_ended = ids[-1] in self.stop_tokens
        if (stop := self._stop_in(text)) is not None:
            text, has_ended = text[:stop], True
            ends = range(reasoned, len(ids) + 1)
            ids = ids[: next(k for k in ends if self._text_of(ids[reasoned:k]).startswith(text))]
        prompt = replace(prompt, answer=text.strip())
        if not text.strip():
            prompt = prompt.with_remarks("the model's answer is empty")
        if not has_ended:
            prompt = prompt.with_remarks(f"the answer has not ended after {self.tokens} tokens")
        if self.has_decoder:
            return self.with_decoder_tokens(prompt, [previous, *ids])
        assert prompt.segments is not None
        names = [
            *prompt.segments.names,
            *["reasoning"] * reasoned,
            *self.answer_names(ids[reasoned:]),
        ]
        segments = replace(Segments.of(names), prompt=prompt.segments.prompt)
        return replace(prompt, arguments=with_tokens(prompt.arguments, ids), segments=segments)

    def _reasons_first(self, prompt: Encoded) -> bool:
        """Whether the chat template has opened the model's reasoning."""
        ending = self.tokenizer.decode(prompt.arguments["input_ids"][-_TOKENS_OF_A_MARKER:])
        return bool(ending.rstrip().endswith(_THINK))

    def _reasoning_length(self, ids: list[int], is_opened: bool) -> int:
        """How many of the generated tokens come before the answer, between `<think>` markers."""
        decode = self.tokenizer.decode
        if not (is_opened or decode(ids[:_TOKENS_OF_A_MARKER]).lstrip().startswith(_THINK)):
            return 0
        return bisect_left(range(len(ids)), True, key=lambda k: _END_OF_THINKING in decode(ids[:k]))

    def answer_names(self, ids: list[int]) -> list[str]:
        names = zip(ids, super().answer_names(ids), strict=True)
        return [TEMPLATE if token in self.stop_tokens else name for token, name in names]

    def _text_of(self, ids: list[int]) -> str:
        words = [token for token in ids if token not in self.stop_tokens]
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        return str(self.tokenizer.decode(words, **options))

    def _stop_in(self, text: str) -> int | None:
        """Where the first stop begins. A line break that opens the answer does not end it."""
        begins = len(text) - len(text.lstrip())
        places = [text.find(stop, begins if stop.isspace() else 0) for stop in self.stops]
        return min((place for place in places if place >= 0), default=None)
