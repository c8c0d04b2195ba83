"""Chats as they are stored: messages with roles, ShareGPT's turns, and typed parts with images."""

import base64
import binascii
from collections.abc import Iterator, Mapping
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
_KEYS = (("role", "content"), ("from", "value"))
_FOR_THE_TEMPLATE = ("name", "tool_calls", "tool_call_id", *REASONING_KEYS)
_IMAGE_MARK = "<image>"


def is_message(value: object) -> bool:
    return isinstance(value, Mapping) and (
        any(role in value and content in value for role, content in _KEYS)
        or ("role" in value and ("tool_calls" in value or "function_call" in value))
    )


def is_lone_message(value: object) -> bool:
    """Whether a record is a message and nothing else, so that its neighbours are of one chat."""
    known = {*_KEYS[0], *_KEYS[1], *_FOR_THE_TEMPLATE, "function_call"}
    return (
        isinstance(value, Mapping)
        and is_message(value)
        and set(value) <= known
        and _role(value) in ROLES
    )


def messages_in(cell: object) -> list[Any] | None:
    found = structure_in(cell)
    return found if isinstance(found, list) and found and is_message(found[0]) else None


def ends_with_a_reply(messages: list[Any]) -> bool:
    return is_message(messages[-1]) and _role(messages[-1]) == "assistant"


def with_reply(messages: list[Any], reply: Any, column: str) -> list[Any]:
    """The chat, ended by the reply in a cell: a text, a message, messages, or the whole chat."""
    if ends_with_a_reply(messages):
        messages = messages[:-1]
    if is_message(structure_in(reply)):
        reply = structure_in(reply)
    if (listed := messages_in(reply)) is not None:
        return listed if _role(listed[0]) in ("system", "user") else messages + listed
    if not is_message(reply):
        reply = {"role": "assistant", "content": filled_text(reply, column)}
    return [*messages, reply]


def read_chat(messages: list[Any], images: Any, tools: Any, folder: Path) -> Chat:
    """Make a chat. `images` fill its empty image parts, or else go before the first question."""
    images = structure_in(images)
    listed = images if isinstance(images, list) else [images] * (not is_missing(images))
    unplaced = [open_image(image, folder) for image in listed]
    turns = [_turn(message, unplaced, bool(listed), folder) for message in messages]
    if not any(turn.parts for turn in turns):
        raise CurvgraphError("the chat is empty")
    if unplaced:
        first = next((k for k, turn in enumerate(turns) if turn.role == "user"), None)
        if first is None or len(unplaced) < len(listed):
            raise CurvgraphError(f"the chat has no place for {len(unplaced)} of its images")
        turns[first] = turns[first]._replace(parts=(*unplaced, *turns[first].parts))
    tools = structure_in(tools)
    is_listed = isinstance(tools, list) and tools
    return Chat(tuple(turns), list(map(_as_function, tools)) if is_listed else None)


def _as_function(entry: Any) -> Any:
    """A tool or a call in the form that templates take. The older form has no wrapper."""
    entry = structure_in(entry)
    if isinstance(entry, Mapping) and "name" in entry and "function" not in entry:
        outside = {"id": entry["id"]} if "id" in entry else {}
        inside = {key: value for key, value in entry.items() if key not in ("id", "type")}
        return outside | {"type": "function", "function": inside}
    return entry


def _tool_calls(message: Mapping[str, Any]) -> list[Any]:
    """A message's calls, with their arguments as records even if they were stored as JSON."""
    given = structure_in(message.get("tool_calls"))
    if is_missing(given):
        given = message.get("function_call")
    if is_missing(given):
        return []
    calls = []
    for call in map(_as_function, given if isinstance(given, list) else [given]):
        if not (isinstance(call, Mapping) and isinstance(call.get("function"), Mapping)):
            raise CurvgraphError("one of its tool calls names no function")
        arguments = structure_in(call["function"].get("arguments") or {})
        calls.append({**call, "function": {**call["function"], "arguments": arguments}})
    return calls


def _role(message: Mapping[str, Any]) -> str:
    role = str(message.get("role") or message.get("from") or "").strip().lower()
    return _SHAREGPT_ROLES.get(role, role)


def _turn(message: Any, unplaced: list[Image.Image], has_marks: bool, folder: Path) -> Turn:
    if not is_message(message) or not _role(message):
        raise CurvgraphError("one of its messages lacks a role or a content")

    def next_image() -> Image.Image:
        if not unplaced:
            raise CurvgraphError("the chat has more places for images than it has images")
        return unplaced.pop(0)

    def parts(content: Any) -> Iterator[str | Image.Image]:
        if isinstance(content, list | tuple | np.ndarray):
            yield from (part for own in content for part in parts(own))
        elif not isinstance(content, Mapping):
            first, *others = as_text(content).split(_IMAGE_MARK, -1 if has_marks else 0)
            yield first
            for text in others:
                yield from (next_image(), text.removeprefix("\n"))
        elif (kind := str(content.get("type") or "text")).endswith("text"):
            yield _text_of_part(content)
        elif kind in REASONING_KEYS:
            reasoning.append(_text_of_part(content))
        elif "image" in kind:
            given = (content.get(key) for key in ("image", "image_url", "url", "path"))
            image = next((own for own in given if own is not None), None)
            yield next_image() if image is None else _image(image, folder)
        else:
            raise CurvgraphError(f"it has a part of the type {kind[:40]!r}, which is not read")

    reasoning: list[str] = []
    content = message.get("content", message.get("value"))
    said = tuple(part for part in parts(content) if part != "")
    extras = {key: message[key] for key in _FOR_THE_TEMPLATE if not is_missing(message.get(key))}
    extras.pop("tool_calls", None)
    if calls := _tool_calls(message):
        extras["tool_calls"] = calls
    if reasoning:
        extras["reasoning_content"] = "".join(reasoning)
    return Turn(_role(message), said, extras)


def _text_of_part(part: Mapping[str, Any]) -> str:
    given = (part.get(key) for key in ("text", "value", "content", *REASONING_KEYS))
    return as_text(next((text for text in given if text is not None), None))


def _image(value: Any, folder: Path) -> Image.Image:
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
