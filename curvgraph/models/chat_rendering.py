"""A chat as text, through the model's own template, and where each of its parts lies in that text.

A part is found by rendering the chat again with a stand-in for it. What the two texts share at
their start and their end is not that part, however the template trims it and whatever repeats it.
"""

import json
import os
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from curvgraph.contents import REASONING_KEYS, Chat, Turn
from curvgraph.errors import CurvgraphError, first_line

STAND_IN = "\ue000\ue001"  # No text holds these.
_INLINE_REASONING = re.compile(r"(\s*<think>\s*)(.*?)(\s*</think>\s*)(.*)", re.DOTALL)


class Part(NamedTuple):
    """Characters of the rendered text that are a turn's content, reasoning or tool calls."""

    start: int
    end: int
    is_reasoning: bool = False


class Renderer:
    def __init__(self, processor: Any, reads_images: bool) -> None:
        self._processor, self._reads_images = processor, reads_images

    def text(self, chat: Chat, opens_answer: bool = False) -> str:
        return str(self.apply(chat, opens_answer, tokenize=False))

    def apply(self, chat: Chat, opens_answer: bool, **options: Any) -> Any:
        options |= {"tools": chat.tools, "add_generation_prompt": opens_answer}
        # Most templates take a call's arguments as a record, and some only as JSON.
        has_calls = any("tool_calls" in turn.extras for turn in chat.turns)
        errors = []
        for as_json in (False, True) if has_calls else (False,):
            messages = [self._message(turn, as_json) for turn in chat.turns]
            try:
                return self._processor.apply_chat_template(messages, **options)
            except Exception as error:  # A template raises whatever its author wrote.
                errors.append(error)
        cause = first_line(errors[0])
        raise CurvgraphError(f"the chat template refused it ({cause})") from errors[0]

    def parts(self, chat: Chat, number: int, text: str, opens_answer: bool = False) -> list[Part]:
        """Where one turn lies in the chat's `text`. Raises if the template leaves it out."""
        turn = chat.turns[number]

        def located(changed: Turn, is_reasoning: bool = False) -> Part | None:
            turns = (*chat.turns[:number], changed, *chat.turns[number + 1 :])
            other = self.text(chat._replace(turns=turns), opens_answer)
            if other == text:
                return None
            start = shared_length(text, other)
            end = len(text) - shared_length(text[start:][::-1], other[start:][::-1])
            return Part(start, end, is_reasoning)

        parts = [located(changed, is_reasoning=True) for changed in _without_reasoning(turn)]
        if turn.text.strip() or not all(isinstance(part, str) for part in turn.parts):
            parts.append(content := located(_without_content(turn)))
            if content is None:
                raise CurvgraphError(f"the chat template leaves out a turn of {turn.role[:40]!r}")
        if "tool_calls" in turn.extras:
            # A template may repeat a function's name in the tool's reply, but not its arguments.
            name = located(_with_functions(turn, name=STAND_IN))
            arguments = located(_with_functions(turn, arguments={STAND_IN: STAND_IN}))
            if name is None or arguments is None:
                raise CurvgraphError("the chat template leaves out its tool call")
            parts.append(Part(min(name.start, arguments.start), arguments.end))
        return sorted(filter(None, parts))

    def _message(self, turn: Turn, arguments_as_json: bool) -> dict[str, Any]:
        content: Any = turn.text
        if self._reads_images:
            content = [
                {"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "image": p}
                for p in turn.parts or ("",)
            ]
        message = {"role": turn.role, "content": content, **turn.extras}
        if turn.reasoning is not None:  # Templates differ in the key that they read.
            message |= dict.fromkeys(REASONING_KEYS, turn.reasoning)
        if arguments_as_json and "tool_calls" in message:
            message["tool_calls"] = [
                _with_function(
                    call,
                    arguments=json.dumps(call["function"].get("arguments"), ensure_ascii=False),
                )
                for call in message["tool_calls"]
            ]
        return message


def shared_length(first: str, second: str) -> int:
    """How many characters two texts share at their start."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071


def _without_content(turn: Turn) -> Turn:
    inline = turn.role == "assistant" and _INLINE_REASONING.fullmatch(turn.text)
    return turn._replace(parts=(turn.text[: inline.start(4)] + STAND_IN if inline else STAND_IN,))


def _without_reasoning(turn: Turn) -> Iterator[Turn]:
    if turn.reasoning is not None:
        yield turn._replace(extras={**turn.extras, **dict.fromkeys(REASONING_KEYS, STAND_IN)})
    elif turn.role == "assistant" and (inline := _INLINE_REASONING.fullmatch(turn.text)):
        yield turn._replace(parts=(inline[1] + STAND_IN + inline[3] + inline[4],))


def _with_functions(turn: Turn, **changes: Any) -> Turn:
    calls = [_with_function(call, **changes) for call in turn.extras["tool_calls"]]
    return turn._replace(extras={**turn.extras, "tool_calls": calls})


def _with_function(call: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
    return {**call, "function": {**call["function"], **changes}}
