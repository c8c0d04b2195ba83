"""A chat as tokens, through the model's own template, with the segment of each token."""

import os
from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Any

import numpy as np
import torch

from curvgraph.contents import ROLES, TEMPLATE, Chat, Encoded, Segments, Turn, images_in
from curvgraph.errors import CurvgraphError, first_line

# The arguments that have an entry for each token.
ALONG_TOKENS = ("input_ids", "attention_mask", "token_type_ids", "mm_token_type_ids")
_STAND_IN = "\ue000\ue001"  # No text holds these.


class ChatTemplate:
    def __init__(self, processor: Any, name: str) -> None:
        """`processor` is a tokenizer, or the whole processor of a vision-language model."""
        self.processor = processor
        self.tokenizer = getattr(processor, "tokenizer", processor)
        self.reads_images = self.tokenizer is not processor
        if not processor.chat_template:
            raise CurvgraphError(
                f"{name} has no chat template: choose a chat model, name a tokenizer that has one "
                "with --processor, or make plain texts with --template."
            )

    def encode(self, chat: Chat, opens_answer: bool, limit: int) -> Encoded:
        """All the tokens of a chat. With `opens_answer`, they end where the model would answer.

        Roles are found as far as `limit` tokens before the answer, since the rest is truncated.
        """
        if images_in(chat) and not self.reads_images:
            raise CurvgraphError("it has images, and the model's processor takes only text")
        if not chat.turns:
            raise CurvgraphError("it has nothing to answer")
        text = self._render(chat, opens_answer)
        found = self.tokenizer(
            text, add_special_tokens=False, return_offsets_mapping=True, verbose=False
        )
        offsets = np.array(found["offset_mapping"]).reshape(-1, 2)
        names = np.full(len(offsets), TEMPLATE, object)
        answer, reach = None if opens_answer else chat.answer_turn, len(names) - limit
        unusual = sorted({turn.role for turn in chat.turns} - set(ROLES))
        remarks = [f"a turn has the unusual role {role[:40]!r}" for role in unusual[:1]]
        for turn, start, end in self._spans(chat, text, opens_answer):
            if start == end and chat.turns[turn].text.strip():
                remarks.append(f"the chat template leaves out a turn of {chat.turns[turn].role!r}")
            within = np.flatnonzero((offsets[:, 1] > start) & (offsets[:, 0] < end) & (start < end))
            names[within] = "answer" if turn == answer else chat.turns[turn].role
            if len(within) and turn == answer:
                reach = within[0] - limit
            elif len(within) and within[0] < reach and (answer is None or turn < answer):
                break
        ids = torch.tensor(found["input_ids"], dtype=torch.long)
        arguments = {"input_ids": ids, "attention_mask": torch.ones_like(ids)}
        if self.reads_images:
            options = {"tokenize": True, "return_dict": True, "return_tensors": "pt"}
            given = self._apply(chat, opens_answer, **options).items()
            arguments = {name: own[0] if name in ALONG_TOKENS else own for name, own in given}
            names = self._with_images(ids.tolist(), names, arguments["input_ids"].tolist())
        segments = Segments.of(names, has_prompt=True)
        return Encoded(arguments, segments=segments, remarks=tuple(dict.fromkeys(remarks)))

    def _spans(self, chat: Chat, text: str, opens_answer: bool) -> Iterator[tuple[int, int, int]]:
        """Where each turn's content lies in the text, from the last turn to the first.

        The chat is rendered again with a stand-in for that turn. What the two texts share at their
        start and their end is not the turn, however the template trims it and whatever repeats it.
        """
        for k, turn in reversed(list(enumerate(chat.turns))):
            kept = {key: own for key, own in turn.extras.items() if key in ("name", "tool_call_id")}
            turns = (*chat.turns[:k], Turn(turn.role, (_STAND_IN,), kept), *chat.turns[k + 1 :])
            other = self._render(chat._replace(turns=turns), opens_answer)
            before, is_shown, after = other.partition(_STAND_IN)
            start = _shared(text, before)
            yield (
                k,
                start,
                len(text) - _shared(text[start:][::-1], after[::-1]) if is_shown else start,
            )

    def _with_images(self, ids: list[int], names: np.ndarray, expanded: list[int]) -> np.ndarray:
        """Carry the names over to the processor's tokens, in which each image has many."""
        found = np.full(len(expanded), "image", object)
        found[np.array(expanded) == self.tokenizer.bos_token_id] = TEMPLATE
        for old, new, size in SequenceMatcher(None, ids, expanded, False).get_matching_blocks():
            found[new : new + size] = names[old : old + size]
        found[np.array(expanded) == getattr(self.processor, "image_token_id", None)] = "image"
        return found

    def _render(self, chat: Chat, opens_answer: bool) -> str:
        return str(self._apply(chat, opens_answer, tokenize=False))

    def _apply(self, chat: Chat, opens_answer: bool, **options: Any) -> Any:
        messages = [
            {"role": turn.role, "content": self._content(turn), **turn.extras}
            for turn in chat.turns
        ]
        try:
            return self.processor.apply_chat_template(
                messages, tools=chat.tools, add_generation_prompt=opens_answer, **options
            )
        except Exception as error:  # A template raises whatever its author wrote.
            raise CurvgraphError(f"the chat template refused it ({first_line(error)})") from error

    def _content(self, turn: Turn) -> Any:
        if not self.reads_images:
            return turn.text
        return [
            {"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p}
            for p in turn.parts or ("",)
        ]


def _shared(first: str, second: str) -> int:
    """How many characters two texts share at their start."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071
