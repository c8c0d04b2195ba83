"""Tokenizing a chat: each token's segment, and the tokens that the model must write itself."""

from collections.abc import Collection, Mapping
from contextlib import suppress
from difflib import SequenceMatcher
from functools import cached_property
from typing import Any

import numpy as np
import torch

from curvgraph.contents import ROLES, TEMPLATE, Arguments, Chat, Encoded, Segments, Turn, images_in
from curvgraph.errors import CurvgraphError
from curvgraph.models.chat_rendering import STAND_IN, Part, Renderer, shared_length
from curvgraph.origins import trace, unknown_origins

# These arguments of a model have an entry for each token.
ALONG_TOKENS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
# This short chat is rendered to see what a template writes after an assistant's turn.
_SAMPLE_TURNS = (Turn("user", ("a",), {}), Turn("assistant", (STAND_IN,), {}))
# These stand for the old place of a token that the processor adds. As indices, they pick the two
# entries that `ChatTemplate.encode` appends to its arrays.
_ADDED_MARKER, _ADDED_FOR_IMAGE = -2, -1


class _Tokens:
    """A rendered chat's tokens, and the characters that each stands for."""

    def __init__(self, tokenizer: Any, text: str) -> None:
        encoding = tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        self.text = text
        self.ids = encoding["input_ids"]
        self.offsets = np.array(encoding["offset_mapping"], int).reshape(-1, 2)
        self.starts, self.ends = self.offsets.T

    def within(self, start: int, end: int) -> np.ndarray:
        """Find the tokens that overlap the characters from `start` to `end`."""
        return np.flatnonzero((self.ends > start) & (self.starts < end) & (start < end))

    def first_word_from(self, start: int) -> int:
        """Find the first token that has a character after `start`, other than white space."""
        start = len(self.text) - len(self.text[start:].lstrip())
        return int(np.append(self.ends > start, True).argmax())

    def trace(self, origins: np.ndarray, part: Part, turn: Turn, number: int) -> None:
        """Fill in the origins of a part's tokens, where the template has kept the turn's text."""
        tokens = self.within(part.start, part.end)
        rendered = self.text[part.start : part.end]
        searched_to = 0
        for text, pieces in turn.texts_with_pieces(number):
            position = rendered.find(text.strip(), searched_to)
            if position >= 0:
                searched_to = position + len(text.strip())
                position -= len(text) - len(text.lstrip())
            elif rendered in text:  # The text holds both the reasoning and the content.
                position = -(text.find(rendered) if part.is_reasoning else text.rfind(rendered))
            else:
                continue
            trace(origins, tokens, self.offsets, pieces, part.start + position)


class ChatTemplate:
    """Encodes chats through a model's chat template."""

    def __init__(self, processor: Any, name: str, stop_tokens: Collection[int] = ()) -> None:
        """`processor` is a tokenizer, or the whole processor of a vision-language model."""
        self.processor = processor
        self.stop_tokens = stop_tokens
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.reads_images = self.tokenizer is not processor
        self._renderer = Renderer(processor, self.reads_images)
        if not processor.chat_template:
            raise CurvgraphError(
                f"{name} has no chat template: choose a chat model, name a tokenizer that has one "
                "with --processor, or make plain texts with --template."
            )

    def encode(self, chat: Chat, opens_answer: bool, limit: int, to_teach: bool = False) -> Encoded:
        """Encode a whole chat. With `opens_answer`, its tokens end where the model would answer.

        Roles are assigned only as far back as `limit` tokens before the answer, since the model
        never reads the rest.
        With `to_teach`, the segments also mark what the model must write itself.
        """
        if images_in(chat) and not self.reads_images:
            raise CurvgraphError("it has images, and the model's processor takes only text")
        if not chat.turns:
            raise CurvgraphError("it has nothing to answer")
        tokens = _Tokens(self.tokenizer, self._renderer.text(chat, opens_answer))
        answer_turn = None if opens_answer else chat.answer_turn
        parts = self._parts_by_turn(chat, tokens, opens_answer, limit)
        names: np.ndarray = np.full(len(tokens.ids), TEMPLATE, object)
        origins = unknown_origins(len(names))
        is_reply = np.zeros(len(names), bool)
        for number, turn_parts in parts.items():
            role = "answer" if number == answer_turn else chat.turns[number].role
            for part in turn_parts:
                positions = tokens.within(part.start, part.end)
                names[positions] = "reasoning" if part.is_reasoning else role
                is_reply[positions] = number == answer_turn
                tokens.trace(origins, part, chat.turns[number], number)
        taught: np.ndarray = np.zeros(len(names), bool)
        if to_teach:
            for number, turn_parts in parts.items():
                if chat.turns[number].role == "assistant" and turn_parts:
                    taught[self._tokens_written_by_model(chat, number, parts, tokens)] = True

        ids = torch.tensor(tokens.ids, dtype=torch.long)
        arguments = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self.reads_images:
            arguments, old_places = self._with_images(chat, opens_answer, tokens.ids)
            names = np.append(names, [TEMPLATE, "image"])[old_places]
            origins = np.append(origins, unknown_origins(2))[old_places]
            is_reply = np.append(is_reply, [False, False])[old_places]
            taught = np.append(taught, [False, False])[old_places]
        if to_teach and answer_turn == len(chat.turns) - 1 and not self._closes_its_turns:
            stop_ids = self._opening_of_next_turn(chat.turns[-1])
            arguments = with_tokens(arguments, stop_ids)
            names = np.append(names, [TEMPLATE] * len(stop_ids))
            origins = np.append(origins, unknown_origins(len(stop_ids)))
            taught = np.append(taught, [True] * len(stop_ids))
        prompt_length = int(is_reply.argmax()) if is_reply.any() else len(names)
        segments = Segments(names, origins, prompt_length, taught if to_teach else None)
        remarks = self._remarks(chat, parts, tokens.text, opens_answer)
        return Encoded(arguments, segments=segments, remarks=remarks)

    def _parts_by_turn(
        self, chat: Chat, tokens: _Tokens, opens_answer: bool, limit: int
    ) -> dict[int, list[Part]]:
        """Locate the turns from the last one backwards, as far as the model could read."""
        answer_turn = None if opens_answer else chat.answer_turn
        earliest_read = len(tokens.ids) - limit
        parts = {}
        for number in reversed(range(len(chat.turns))):
            parts[number] = self._renderer.parts(chat, number, tokens.text, opens_answer)
            if not parts[number]:
                continue
            first_token = tokens.first_word_from(parts[number][0].start)
            if number == answer_turn:
                earliest_read = first_token - limit
            elif first_token < earliest_read and (answer_turn is None or number < answer_turn):
                break
        return parts

    def _tokens_written_by_model(
        self, chat: Chat, number: int, parts: Mapping[int, list[Part]], tokens: _Tokens
    ) -> slice:
        """Find an assistant turn's tokens, from the end of its prompt to the one that stops it."""
        text = tokens.text
        start = parts[number][0].start
        end = max(part.end for part in parts[number])

        # The model starts to write where the template's prompt for this turn ends.
        earlier_ends = [part.end for k in parts if k < number for part in parts[k]]
        with suppress(CurvgraphError):  # A template may refuse a chat that ends before this turn.
            prompt = self._renderer.text(
                chat._replace(turns=chat.turns[:number]), opens_answer=True
            )
            prompt_end = shared_length(text, prompt)
            if earlier_ends and max(earlier_ends) <= prompt_end:
                start = min(start, prompt_end)

        # It also writes whatever the template closes the turn with, up to a stop token.
        chat_so_far = chat._replace(turns=chat.turns[: number + 1])
        text_so_far = self._renderer.text(chat_so_far)
        parts_so_far = self._renderer.parts(chat_so_far, number, text_so_far)
        closing = text_so_far[max(part.end for part in parts_so_far) :]
        closed_at = end + len(closing[: shared_length(text[end:], closing)].rstrip())
        last_token = int((tokens.ends <= closed_at).sum()) - 1
        if not self._closes_its_turns:  # The model stops by opening the next turn.
            last_token = tokens.first_word_from(closed_at)
        first_closing_token = int((tokens.starts < end).sum())
        last_token = max(last_token, first_closing_token)
        closing_ids = tokens.ids[first_closing_token:last_token]
        stop_positions = (
            k
            for k, token in enumerate(closing_ids, first_closing_token)
            if token in self.stop_tokens
        )
        first_token = int((tokens.ends <= start).sum())
        return slice(first_token, next(stop_positions, last_token) + 1)

    @cached_property
    def _closes_its_turns(self) -> bool:
        """Whether the template writes an end marker after an assistant's turn."""
        _, _, after_answer = self._renderer.text(Chat(_SAMPLE_TURNS)).partition(STAND_IN)
        return bool(after_answer.strip())

    def _opening_of_next_turn(self, turn: Turn) -> list[int]:
        """Return the tokens up to the first marker of the turn that would follow an assistant's."""
        role = "tool" if "tool_calls" in turn.extras else "user"
        text = self._renderer.text(Chat((*_SAMPLE_TURNS, Turn(role, (STAND_IN,), {}))))
        opening = _Tokens(self.tokenizer, text.split(STAND_IN)[1])
        return list(opening.ids[: opening.first_word_from(0) + 1])

    def _with_images(
        self, chat: Chat, opens_answer: bool, ids: list[int]
    ) -> tuple[Arguments, np.ndarray]:
        """Encode the chat with the processor, which expands each image into many tokens.

        Returns the arguments, and the old place of each of their tokens: its position among `ids`,
        `_ADDED_FOR_IMAGE` for an image's token, or `_ADDED_MARKER` for another added token.
        """
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        processed = self._renderer.apply(chat, opens_answer, **options)
        arguments = {
            name: value[0] if name in ALONG_TOKENS else value for name, value in processed.items()
        }
        expanded = arguments["input_ids"].numpy()
        is_marker = expanded == self.tokenizer.bos_token_id
        old_places = np.where(is_marker, _ADDED_MARKER, _ADDED_FOR_IMAGE)
        matcher = SequenceMatcher(None, ids, expanded.tolist(), autojunk=False)
        for old_start, new_start, size in matcher.get_matching_blocks():
            old_places[new_start : new_start + size] = np.arange(old_start, old_start + size)
        old_places[expanded == getattr(self.processor, "image_token_id", None)] = _ADDED_FOR_IMAGE
        return arguments, old_places

    def _remarks(
        self, chat: Chat, parts: Mapping[int, list[Part]], text: str, opens_answer: bool
    ) -> tuple[str, ...]:
        remarks = []
        unusual_roles = sorted({turn.role for turn in chat.turns} - set(ROLES))
        if unusual_roles:
            remarks.append(f"a turn has the unusual role {unusual_roles[0][:40]!r}")
        answer_turn = None if opens_answer else chat.answer_turn
        if (
            answer_turn is not None
            and chat.turns[answer_turn].reasoning is not None
            and not any(part.is_reasoning for part in parts[answer_turn])
        ):
            remarks.append("the chat template has no place for the answer's reasoning")
        if chat.tools:
            with suppress(CurvgraphError):
                if self._renderer.text(chat._replace(tools=None), opens_answer) == text:
                    remarks.append("the chat template has no place for the list of tools")
        return tuple(remarks)


def with_tokens(arguments: Arguments, ids: list[int]) -> Arguments:
    """Append tokens to one input's arguments. Its masks and type ids repeat their last entry."""
    extended = dict(arguments)
    for name in set(ALONG_TOKENS) & set(arguments):
        values = arguments[name]
        added = ids if name == "input_ids" else values[-1:].tolist() * len(ids)
        extended[name] = torch.cat([values, values.new_tensor(added)])
    return extended
