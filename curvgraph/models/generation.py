"""Letting a model answer: greedily, in batches, and with its key-value cache."""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
import transformers

from curvgraph.contents import TEMPLATE, WRITTEN_BY_THE_MODEL, Encoded, Segments, Text, split_answer
from curvgraph.errors import CurvgraphError
from curvgraph.models.chat_templates import with_tokens
from curvgraph.models.runner import explaining_batch_errors, on_model_device
from curvgraph.models.runtime import NEEDS_WHOLE_MAPS, evaluating, temporary_attribute
from curvgraph.models.task_heads import require_language_head
from curvgraph.models.text_encoder import TextEncoder, position_count

# These generation settings are taken from the checkpoint. Its sampling and penalties are ignored.
_INHERITED_SETTINGS = (
    "bos_token_id",
    "decoder_start_token_id",
    "forced_bos_token_id",
    "suppress_tokens",
    "begin_suppress_tokens",
    "bad_words_ids",
    "sequence_bias",
)
_START_OF_THINKING, _END_OF_THINKING = "<think>", "</think>"
# This many tokens are decoded to look for one of those markers.
_MOST_MARKER_TOKENS = 12


def can_use_a_cache(model: Any) -> bool:
    """Whether no attention variant needs the whole map at every step."""
    return not any(hasattr(module, NEEDS_WHOLE_MAPS) for module in model.modules())


class Answerer(TextEncoder):
    """Encodes each input as a prompt, and completes a batch with the model's own answers."""

    def __init__(
        self,
        model: Any,
        processor: Any,
        max_length: int | None,
        segment: str | None,
        max_new_tokens: int,
        stops: Sequence[str],
        most_tokens: int | None = None,
    ) -> None:
        require_language_head(model)
        super().__init__(model, processor, max_length, segment, most_tokens=most_tokens)
        self.max_new_tokens = max_new_tokens
        self.stops = stops
        positions = min(position_count(model) or self.most_tokens, self.most_tokens)
        room_for_prompt = positions - max_new_tokens
        if room_for_prompt <= self.tokenizer.num_special_tokens_to_add():
            raise CurvgraphError(
                f"An answer of {max_new_tokens:,} tokens leaves no room for a prompt in the "
                f"model's {positions:,} positions: lower --generate."
            )
        if not self.has_decoder:
            self.limit = min(self.limit, room_for_prompt)

    def encode(self, content: Text) -> Encoded:
        prompt, answer_in_data = split_answer(content)
        encoded = self.require_segment(self.prompt(prompt), WRITTEN_BY_THE_MODEL)
        if not answer_in_data:
            return encoded
        return encoded.with_remarks("the model's own answer takes the place of the one in the data")

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        """Generate an answer for each prompt of the batch, and append it."""
        # A decoder-only model continues from the end of each row, so it is padded on the left.
        side = "right" if self.has_decoder else "left"
        arguments = on_model_device(
            self.collate([prompt.arguments for prompt in batch], side), self.model
        )
        answer_start = 1 if self.has_decoder else arguments["input_ids"].shape[1]
        saved_settings = self.model.generation_config
        greedy = transformers.GenerationConfig(
            max_new_tokens=self.max_new_tokens,
            eos_token_id=self.stop_tokens or None,
            pad_token_id=self.stop_tokens[0] if self.stop_tokens else 0,
            use_cache=can_use_a_cache(self.model),
            **{name: getattr(saved_settings, name, None) for name in _INHERITED_SETTINGS},
        )

        def has_stopped(ids: torch.Tensor, *_: Any, **__: Any) -> torch.Tensor:
            answers = (
                row[self._reasoning_length(row, self._opens_reasoning(prompt)) :]
                for prompt, row in zip(batch, ids[:, answer_start:].tolist(), strict=True)
            )
            is_stopped = [self._find_stop(self._text_of(answer)) is not None for answer in answers]
            return torch.tensor(is_stopped, device=ids.device)

        criteria = transformers.StoppingCriteriaList([has_stopped] if self.stops else [])
        with (
            temporary_attribute(self.model, "generation_config", greedy),
            evaluating(self.model),
            explaining_batch_errors(self.model),
        ):
            rows = self.model.generate(**arguments, stopping_criteria=criteria).tolist()
        return [
            self._with_answer(prompt, row[answer_start - 1], row[answer_start:])
            for prompt, row in zip(batch, rows, strict=True)
        ]

    def _with_answer(self, prompt: Encoded, previous_token: int, ids: list[int]) -> Encoded:
        """Append the generated `ids` to a prompt, as far as the first stop token or stop text."""
        end = next((k + 1 for k, token in enumerate(ids) if token in self.stop_tokens), len(ids))
        ids = ids[:end]
        reasoning_end = self._reasoning_length(ids, self._opens_reasoning(prompt))
        text = self._text_of(ids[reasoning_end:])
        has_ended = ids[-1] in self.stop_tokens
        stop_position = self._find_stop(text)
        if stop_position is not None:
            text = text[:stop_position]
            has_ended = True
            # Keep the fewest tokens that still spell the text before the stop.
            lengths = range(reasoning_end, len(ids) + 1)
            kept = next(k for k in lengths if self._text_of(ids[reasoning_end:k]).startswith(text))
            ids = ids[:kept]
        prompt = replace(prompt, answer=text.strip())
        if not text.strip():
            prompt = prompt.with_remarks("the model's answer is empty")
        if not has_ended:
            prompt = prompt.with_remarks(
                f"the answer has not ended after {self.max_new_tokens} tokens"
            )
        if self.has_decoder:
            return self.with_decoder_tokens(prompt, [previous_token, *ids], text.strip())
        assert prompt.segments is not None
        reasoning = Segments.of(["reasoning"] * reasoning_end)
        answer = self.answer_segments(ids[reasoning_end:], text.strip())
        segments = prompt.segments.followed_by(reasoning).followed_by(answer)
        return replace(prompt, arguments=with_tokens(prompt.arguments, ids), segments=segments)

    def _opens_reasoning(self, prompt: Encoded) -> bool:
        """Whether the chat template has ended the prompt with `<think>`."""
        ending = self.tokenizer.decode(prompt.arguments["input_ids"][-_MOST_MARKER_TOKENS:])
        return bool(ending.rstrip().endswith(_START_OF_THINKING))

    def _reasoning_length(self, ids: list[int], opened_by_prompt: bool) -> int:
        """Count the generated tokens that come before the answer, between `<think>` markers."""
        decode = self.tokenizer.decode
        if not opened_by_prompt:
            beginning = decode(ids[:_MOST_MARKER_TOKENS])
            if not beginning.lstrip().startswith(_START_OF_THINKING):
                return 0
        # Search for the shortest prefix that holds the closing marker.
        return bisect_left(range(len(ids)), True, key=lambda k: _END_OF_THINKING in decode(ids[:k]))

    def answer_names(self, ids: list[int]) -> list[str]:
        named_tokens = zip(ids, super().answer_names(ids), strict=True)
        return [TEMPLATE if token in self.stop_tokens else name for token, name in named_tokens]

    def _find_stop(self, text: str) -> int | None:
        """Find where the first stop text begins. A line break that opens the answer is no stop."""
        first_word = len(text) - len(text.lstrip())
        positions = [text.find(stop, first_word if stop.isspace() else 0) for stop in self.stops]
        return min((position for position in positions if position >= 0), default=None)
