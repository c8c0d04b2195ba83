"""A chat as tokens, with the segment of each, and those that the model must write itself."""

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

# The arguments that have an entry for each token.
ALONG_TOKENS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_EXCHANGE = (Turn("user", ("a",), {}), Turn("assistant", (STAND_IN,), {}))


class _Tokens:
    """A rendered chat's tokens, and the characters that each stands for."""

    def __init__(self, tokenizer: Any, text: str) -> None:
        encoding = tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        self.text, self.ids = text, encoding["input_ids"]
        self.starts, self.ends = np.array(encoding["offset_mapping"]).reshape(-1, 2).T

    def within(self, start: int, end: int) -> np.ndarray:
        """The tokens that have one of these characters."""
        return np.flatnonzero((self.ends > start) & (self.starts < end) & (start < end))

    def first_word_from(self, start: int) -> int:
        """The first token that has a character after `start`, other than white space."""
        start = len(self.text) - len(self.text[start:].lstrip())
        return int(np.append(self.ends > start, True).argmax())


class ChatTemplate:
    def __init__(self, processor: Any, name: str, stop_tokens: Collection[int] = ()) -> None:
        """`processor` is a tokenizer, or the whole processor of a vision-language model."""
        self.processor, self.stop_tokens = processor, stop_tokens
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.reads_images = self.tokenizer is not processor
        self._renderer = Renderer(processor, self.reads_images)
        if not processor.chat_template:
            raise CurvgraphError(
                f"{name} has no chat template: choose a chat model, name a tokenizer that has one "
                "with --processor, or make plain texts with --template."
            )

    def encode(self, chat: Chat, opens_answer: bool, limit: int, to_teach: bool = False) -> Encoded:
        """All the tokens of a chat. With `opens_answer`, they end where the model would answer.

        Roles are found as far as `limit` tokens before the answer, since the rest is never read.
        With `to_teach`, the segments also mark what the model must write itself.
        """
        if images_in(chat) and not self.reads_images:
            raise CurvgraphError("it has images, and the model's processor takes only text")
        if not chat.turns:
            raise CurvgraphError("it has nothing to answer")
        tokens = _Tokens(self.tokenizer, self._renderer.text(chat, opens_answer))
        answer = None if opens_answer else chat.answer_turn
        parts = self._parts_by_turn(chat, tokens, opens_answer, limit)
        names: np.ndarray = np.full(len(tokens.ids), TEMPLATE, object)
        is_reply = np.zeros(len(names), bool)
        for number, of_turn in parts.items():
            role = "answer" if number == answer else chat.turns[number].role
            for part in of_turn:
                within = tokens.within(part.start, part.end)
                names[within] = "reasoning" if part.is_reasoning else role
                is_reply[within] = number == answer
        taught: np.ndarray = np.zeros(len(names), bool)
        for number in parts if to_teach else ():
            if chat.turns[number].role == "assistant" and parts[number]:
                taught[self._written(chat, number, parts, tokens)] = True

        ids = torch.tensor(tokens.ids, dtype=torch.long)
        arguments = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self.reads_images:
            arguments, origins = self._with_images(chat, opens_answer, tokens.ids)
            names = np.append(names, [TEMPLATE, "image"])[origins]
            is_reply, taught = (
                np.append(mask, [False] * 2)[origins] for mask in (is_reply, taught)
            )
        if to_teach and answer == len(chat.turns) - 1 and not self._closes_its_turns:
            stop = self._opening_of_reply(chat.turns[-1])
            arguments = with_tokens(arguments, stop)
            names = np.append(names, [TEMPLATE] * len(stop))
            taught = np.append(taught, [True] * len(stop))
        prompt = int(is_reply.argmax()) if is_reply.any() else len(names)
        segments = Segments(names, prompt, taught if to_teach else None)
        remarks = self._remarks(chat, parts, tokens.text, opens_answer)
        return Encoded(arguments, segments=segments, remarks=remarks)

    def _parts_by_turn(
        self, chat: Chat, tokens: _Tokens, opens_answer: bool, limit: int
    ) -> dict[int, list[Part]]:
        answer, reach = None if opens_answer else chat.answer_turn, len(tokens.ids) - limit
        parts = {}
        for number in reversed(range(len(chat.turns))):
            parts[number] = self._renderer.parts(chat, number, tokens.text, opens_answer)
            if not parts[number]:
                continue
            first = tokens.first_word_from(parts[number][0].start)
            if number == answer:
                reach = first - limit
            elif first < reach and (answer is None or number < answer):
                break
        return parts

    def _written(
        self, chat: Chat, number: int, parts: Mapping[int, list[Part]], tokens: _Tokens
    ) -> slice:
        """An assistant turn's tokens, from the end of its prompt to the one that stops it."""
        text, start, end = tokens.text, parts[number][0].start, max(p.end for p in parts[number])
        earlier = [part.end for k in parts if k < number for part in parts[k]]
        with suppress(CurvgraphError):  # A template may refuse a chat that ends before this turn.
            prompt = self._renderer.text(
                chat._replace(turns=chat.turns[:number]), opens_answer=True
            )
            if earlier and max(earlier) <= (shared := shared_length(text, prompt)):
                start = min(start, shared)
        so_far = chat._replace(turns=chat.turns[: number + 1])
        text_so_far = self._renderer.text(so_far)
        parts_so_far = self._renderer.parts(so_far, number, text_so_far)
        closing = text_so_far[max(part.end for part in parts_so_far) :]
        closed_at = end + len(closing[: shared_length(text[end:], closing)].rstrip())
        last = int((tokens.ends <= closed_at).sum()) - 1
        if not self._closes_its_turns:  # The model stops by opening the next turn.
            last = tokens.first_word_from(closed_at)
        after = int((tokens.starts < end).sum())
        last = max(last, after)
        stops = (
            k for k, token in enumerate(tokens.ids[after:last], after) if token in self.stop_tokens
        )
        return slice(int((tokens.ends <= start).sum()), next(stops, last) + 1)

    @cached_property
    def _closes_its_turns(self) -> bool:
        return bool(self._renderer.text(Chat(_EXCHANGE)).partition(STAND_IN)[2].strip())

    def _opening_of_reply(self, turn: Turn) -> list[int]:
        """The tokens up to the first marker of the turn that would follow an assistant's."""
        role = "tool" if "tool_calls" in turn.extras else "user"
        text = self._renderer.text(Chat((*_EXCHANGE, Turn(role, (STAND_IN,), {}))))
        opening = _Tokens(self.tokenizer, text.split(STAND_IN)[1])
        return list(opening.ids[: opening.first_word_from(0) + 1])

    def _with_images(
        self, chat: Chat, opens_answer: bool, ids: list[int]
    ) -> tuple[Arguments, np.ndarray]:
        """The processor's arguments, in which each image has many tokens, and where each token is
        among `ids`. That is -1 for an image's, and -2 for another that the processor adds.
        """
        options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
        given = self._renderer.apply(chat, opens_answer, **options).items()
        arguments = {name: value[0] if name in ALONG_TOKENS else value for name, value in given}
        expanded = arguments["input_ids"].numpy()
        origins = np.where(expanded == self.tokenizer.bos_token_id, -2, -1)
        matcher = SequenceMatcher(None, ids, expanded.tolist(), False)
        for old, new, size in matcher.get_matching_blocks():
            origins[new : new + size] = np.arange(old, old + size)
        origins[expanded == getattr(self.processor, "image_token_id", None)] = -1
        return arguments, origins

    def _remarks(
        self, chat: Chat, parts: Mapping[int, list[Part]], text: str, opens_answer: bool
    ) -> tuple[str, ...]:
        unusual = sorted({turn.role for turn in chat.turns} - set(ROLES))
        remarks = [f"a turn has the unusual role {role[:40]!r}" for role in unusual[:1]]
        answer = None if opens_answer else chat.answer_turn
        has_reasoning = answer is not None and chat.turns[answer].reasoning is not None
        if has_reasoning and not any(part.is_reasoning for part in parts[answer or 0]):
            remarks.append("the chat template has no place for the answer's reasoning")
        if chat.tools:
            with suppress(CurvgraphError):
                if self._renderer.text(chat._replace(tools=None), opens_answer) == text:
                    remarks.append("the chat template has no place for the list of tools")
        return tuple(remarks)


def with_tokens(arguments: Arguments, ids: list[int]) -> Arguments:
    """One input's arguments, with more tokens at their end."""
    extended = dict(arguments)
    for name in set(ALONG_TOKENS) & set(arguments):
        values = arguments[name]
        added = ids if name == "input_ids" else values[-1:].tolist() * len(ids)
        extended[name] = torch.cat([values, values.new_tensor(added)])
    return extended
