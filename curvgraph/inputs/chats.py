"""Chats as they are stored: messages with roles, ShareGPT's turns, and typed parts with images."""

import base64
import binascii
import re
from collections.abc import Iterator, Mapping
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from curvgraph.contents import REASONING_KEYS, ROLES, Chat, Turn
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.cells import as_text, filled_text, is_missing, structure_in
from curvgraph.inputs.images import open_image

_SHAREGPT_ROLES = {
    "human": "user",
    **dict.fromkeys(("gpt", "chatgpt", "bing", "bard", "bot", "model"), "assistant"),
    "function_call": "assistant",
    "observation": "tool",
    "function": "tool",
}
_ROLE_AND_CONTENT_KEYS = (("role", "content"), ("from", "value"))
_KEYS_FOR_THE_TEMPLATE = ("name", "tool_calls", "tool_call_id", *REASONING_KEYS)
_IMAGE_MARK = re.compile("<image>\n?")


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) and (
        any(role in value and content in value for role, content in _ROLE_AND_CONTENT_KEYS)
        or ("role" in value and ("tool_calls" in value or "function_call" in value))
    )


def is_lone_message(value: object) -> bool:
    """Whether a record is a message and nothing else, so that it may be one turn of a chat."""
    message_keys = {*chain(*_ROLE_AND_CONTENT_KEYS), *_KEYS_FOR_THE_TEMPLATE, "function_call"}
    return (
        isinstance(value, Mapping)
        and is_message(value)
        and set(value) <= message_keys
        and _role(value) in ROLES
    )


def messages_in(cell: object) -> list[Any] | None:
    """The list of messages that a cell holds, or None if it holds something else."""
    messages = structure_in(cell)
    if isinstance(messages, list) and messages and is_message(messages[0]):
        return messages
    return None


def ends_with_a_reply(messages: list[Any]) -> bool:
    return is_message(messages[-1]) and _role(messages[-1]) == "assistant"


def with_reply(messages: list[Any], reply: Any, column: str) -> list[Any]:
    """End a chat with the `reply` from another column, in place of any reply that it has.

    The reply may be a text, a message, a list of messages, or the whole chat again.
    """
    if ends_with_a_reply(messages):
        messages = messages[:-1]
    if is_message(structure_in(reply)):
        reply = structure_in(reply)
    if (reply_messages := messages_in(reply)) is not None:
        is_whole_chat = _role(reply_messages[0]) in ("system", "user")
        return reply_messages if is_whole_chat else messages + reply_messages
    if not is_message(reply):
        reply = {"role": "assistant", "content": filled_text(reply, column)}
    return [*messages, reply]


def read_chat(messages: list[Any], images: Any, tools: Any, folder: Path) -> Chat:
    """Make a chat. `images` fill its empty image parts, or else go before the first question."""
    images = structure_in(images)
    if not isinstance(images, list):
        images = [] if is_missing(images) else [images]
    unplaced = [open_image(image, folder) for image in images]
    turns = [_read_turn(message, unplaced, folder, has_marks=bool(images)) for message in messages]
    if not any(turn.parts for turn in turns):
        raise CurvgraphError("the chat is empty")
    if unplaced:
        first_question = next((k for k, turn in enumerate(turns) if turn.role == "user"), None)
        if first_question is None or len(unplaced) < len(images):
            raise CurvgraphError(f"the chat has no place for {len(unplaced)} of its images")
        question = turns[first_question]
        turns[first_question] = question._replace(parts=(*unplaced, *question.parts))
    tools = structure_in(tools)
    if isinstance(tools, list) and tools:
        return Chat(tuple(turns), list(map(_with_function_wrapper, tools)))
    return Chat(tuple(turns), tools=None)


def _with_function_wrapper(tool: Any) -> Any:
    """A tool or a tool call in the form that templates take. The older form has no wrapper."""
    tool = structure_in(tool)
    if isinstance(tool, Mapping) and "name" in tool and "function" not in tool:
        wrapper = {"id": tool["id"]} if "id" in tool else {}
        function = {key: value for key, value in tool.items() if key not in ("id", "type")}
        return wrapper | {"type": "function", "function": function}
    return tool


def _tool_calls(message: Mapping[str, Any]) -> list[Any]:
    """A message's calls, with their arguments as records even if they were stored as JSON."""
    stored_calls = structure_in(message.get("tool_calls"))
    if is_missing(stored_calls):
        stored_calls = message.get("function_call")
    if is_missing(stored_calls):
        return []
    if not isinstance(stored_calls, list):
        stored_calls = [stored_calls]
    calls = []
    for call in map(_with_function_wrapper, stored_calls):
        if not (isinstance(call, Mapping) and isinstance(call.get("function"), Mapping)):
            raise CurvgraphError("one of its tool calls names no function")
        arguments = structure_in(call["function"].get("arguments") or {})
        calls.append({**call, "function": {**call["function"], "arguments": arguments}})
    return calls


def _role(message: Mapping[str, Any]) -> str:
    role = str(message.get("role") or message.get("from") or "").strip().lower()
    return _SHAREGPT_ROLES.get(role, role)


def _read_turn(message: Any, unplaced: list[Image.Image], folder: Path, has_marks: bool) -> Turn:
    """Make a turn of a message. Its places for images are filled from the front of `unplaced`.

    With `has_marks`, each `<image>` in a text is such a place. Without, it stays plain text.
    """
    if not is_message(message) or not _role(message):
        raise CurvgraphError("one of its messages lacks a role or a content")

    def next_image() -> Image.Image:
        if not unplaced:
            raise CurvgraphError("the chat has more places for images than it has images")
        return unplaced.pop(0)

    def parts_of(content: Any) -> Iterator[str | Image.Image]:
        if isinstance(content, list | tuple | np.ndarray):
            for stored_part in content:
                yield from parts_of(stored_part)
        elif not isinstance(content, Mapping):
            text = as_text(content)
            start = 0
            for mark in _IMAGE_MARK.finditer(text) if has_marks else ():
                yield from (text[start : mark.start()], next_image())
                start = mark.end()
            yield text[start:]
        else:
            kind = str(content.get("type") or "text")
            if kind.endswith("text"):
                yield _text_of_part(content)
            elif kind in REASONING_KEYS:
                reasoning.append(_text_of_part(content))
            elif "image" in kind:
                image = _first_value(content, "image", "image_url", "url", "path")
                yield next_image() if image is None else _open_image_part(image, folder)
            else:
                raise CurvgraphError(f"it has a part of the type {kind[:40]!r}, which is not read")

    reasoning: list[str] = []
    content = message.get("content", message.get("value"))
    parts = tuple(part for part in parts_of(content) if part != "")
    extras = {
        key: message[key] for key in _KEYS_FOR_THE_TEMPLATE if not is_missing(message.get(key))
    }
    extras.pop("tool_calls", None)
    if calls := _tool_calls(message):
        extras["tool_calls"] = calls
    if reasoning:
        extras["reasoning_content"] = "".join(reasoning)
    return Turn(_role(message), parts, extras)


def _text_of_part(part: Mapping[str, Any]) -> str:
    return as_text(_first_value(part, "text", "value", "content", *REASONING_KEYS))


def _first_value(part: Mapping[str, Any], *keys: str) -> Any:
    """The first value under these keys that is not None, or else None."""
    return next((value for value in map(part.get, keys) if value is not None), None)


def _open_image_part(value: Any, folder: Path) -> Image.Image:
    if isinstance(value, Mapping) and "url" in value:
        value = value["url"]
    if isinstance(value, str) and value.startswith(("http://", "https://")):
        raise CurvgraphError("its image is on the web; download it, and give its path")
    if isinstance(value, str) and value.startswith("data:"):
        with reraise_as_user_error(
            "its image is not valid base64", "write it again", binascii.Error
        ):
            value = {"bytes": base64.b64decode(value.partition(",")[2]), "path": None}
    return open_image(value.removeprefix("file://") if isinstance(value, str) else value, folder)
