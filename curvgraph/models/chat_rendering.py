"""Rendering a chat through the model's own template, and locating each of its parts in the text.

To locate a part, the chat is rendered again with a stand-in for that part. The part lies between
what the two texts share at their start and at their end. That holds however the template trims the
part, and even if the same words occur elsewhere.
"""

import json
import os
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from curvgraph.contents import REASONING_KEYS, Chat, Turn
from curvgraph.errors import CurvgraphError, first_line

STAND_IN = "\ue000\ue001"  # No real text holds these private-use characters.
_INLINE_REASONING = re.compile(
    r"(?P<opening>\s*<think>\s*)(?P<reasoning>.*?)(?P<closing>\s*</think>\s*)(?P<content>.*)",
    re.DOTALL,
)


class Part(NamedTuple):
    """The span of the rendered text that holds a turn's content, reasoning or tool calls."""

    start: int
    end: int
    is_reasoning: bool = False


class Renderer:
    def __init__(self, processor: Any, reads_images: bool) -> None:
        self._processor = processor
        self._reads_images = reads_images

    def text(self, chat: Chat, opens_answer: bool = False) -> str:
        return str(self.apply(chat, opens_answer, tokenize=False))

    def apply(self, chat: Chat, opens_answer: bool, **options: Any) -> Any:
        """Apply the chat template. The `options` go to the processor's `apply_chat_template`."""
        options |= {"tools": chat.tools, "add_generation_prompt": opens_answer}
        # Most templates take a tool call's arguments as a dictionary, and some only as JSON text.
        has_calls = any("tool_calls" in turn.extras for turn in chat.turns)
        json_attempts = [False, True] if has_calls else [False]
        errors = []
        for as_json in json_attempts:
            messages = [self._message(turn, as_json) for turn in chat.turns]
            try:
                return self._processor.apply_chat_template(messages, **options)
            except Exception as error:  # A template raises whatever its author wrote.
                errors.append(error)
        cause = first_line(errors[0])
        raise CurvgraphError(f"the chat template refused it ({cause})") from errors[0]

    def parts(self, chat: Chat, number: int, text: str, opens_answer: bool = False) -> list[Part]:
        """Locate one turn's parts in the chat's `text`. Raises if the template leaves it out."""
        turn = chat.turns[number]

        def locate(changed_turn: Turn, is_reasoning: bool = False) -> Part | None:
            """Find the span of the text that differs when the turn is changed."""
            turns = (*chat.turns[:number], changed_turn, *chat.turns[number + 1 :])
            changed_text = self.text(chat._replace(turns=turns), opens_answer)
            if changed_text == text:
                return None
            start = shared_length(text, changed_text)
            end = len(text) - shared_length(text[start:][::-1], changed_text[start:][::-1])
            return Part(start, end, is_reasoning)

        parts: list[Part | None] = []
        without_reasoning = _without_reasoning(turn)
        if without_reasoning is not None:
            parts.append(locate(without_reasoning, is_reasoning=True))
        if turn.text.strip() or not all(isinstance(part, str) for part in turn.parts):
            content = locate(_without_content(turn))
            if content is None:
                raise CurvgraphError(f"the chat template leaves out a turn of {turn.role[:40]!r}")
            parts.append(content)
        if "tool_calls" in turn.extras:
            # A template may repeat a function's name in the tool's reply, but not its arguments.
            name = locate(_with_functions(turn, name=STAND_IN))
            arguments = locate(_with_functions(turn, arguments={STAND_IN: STAND_IN}))
            if name is None or arguments is None:
                raise CurvgraphError("the chat template leaves out its tool call")
            parts.append(Part(min(name.start, arguments.start), arguments.end))
        return sorted(part for part in parts if part is not None)

    def _message(self, turn: Turn, arguments_as_json: bool) -> dict[str, Any]:
        content: Any = turn.text
        if self._reads_images:
            content = [
                {"type": "text", "text": part}
                if isinstance(part, str)
                else {"type": "image", "image": part}
                for part in turn.parts or ("",)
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
    """Count the characters that two texts share at their start."""
    return len(os.path.commonprefix([first, second]))  # noqa: RUF071


def _inline_reasoning(turn: Turn) -> re.Match[str] | None:
    """Match an assistant's text that begins with its reasoning, between `<think>` markers."""
    return _INLINE_REASONING.fullmatch(turn.text) if turn.role == "assistant" else None


def _without_content(turn: Turn) -> Turn:
    """Replace a turn's content by the stand-in, and keep its reasoning."""
    inline = _inline_reasoning(turn)
    kept_text = "" if inline is None else turn.text[: inline.start("content")]
    return turn._replace(parts=(kept_text + STAND_IN,))


def _without_reasoning(turn: Turn) -> Turn | None:
    """Replace a turn's reasoning by the stand-in. Returns None if the turn has no reasoning."""
    if turn.reasoning is not None:
        return turn._replace(extras={**turn.extras, **dict.fromkeys(REASONING_KEYS, STAND_IN)})
    inline = _inline_reasoning(turn)
    if inline is None:
        return None
    text = inline["opening"] + STAND_IN + inline["closing"] + inline["content"]
    return turn._replace(parts=(text,))


def _with_functions(turn: Turn, **changes: Any) -> Turn:
    """Apply the `changes` to the function of each of a turn's tool calls."""
    calls = [_with_function(call, **changes) for call in turn.extras["tool_calls"]]
    return turn._replace(extras={**turn.extras, "tool_calls": calls})


def _with_function(call: Mapping[str, Any], **changes: Any) -> dict[str, Any]:
    return {**call, "function": {**call["function"], **changes}}
