"""What an input can be, and what becomes of it as tokens. Readers and models share these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

Arguments = dict[str, Any]

ROLES = ("system", "user", "assistant", "tool")
# The segment of the tokens that a tokenizer or a chat template adds.
TEMPLATE = "template"
WRITTEN_BY_THE_MODEL = ("answer", "assistant", "reasoning")
# The keys under which a message may hold the reasoning before its content.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# Among the kinds of input that a model reads: images inside a text.
ILLUSTRATED = "text with images"


class Pair(NamedTuple):
    first: str
    second: str


class Completion(NamedTuple):
    """Two texts that are joined as they are."""

    prompt: str
    answer: str


class Turn(NamedTuple):
    role: str
    parts: tuple[str | Image.Image, ...]
    extras: Mapping[str, Any]  # such as tool_calls, for the chat template

    @property
    def text(self) -> str:
        return "".join(part for part in self.parts if isinstance(part, str))

    @property
    def reasoning(self) -> str | None:
        return next((str(self.extras[key]) for key in REASONING_KEYS if key in self.extras), None)


class Chat(NamedTuple):
    turns: tuple[Turn, ...]
    tools: Any = None

    @property
    def answer_turn(self) -> int | None:
        """The index of the last assistant turn."""
        return max((k for k, own in enumerate(self.turns) if own.role == "assistant"), default=None)


Text = str | Pair | Completion | Chat


def images_in(content: Any) -> list[Image.Image]:
    parts = [p for turn in content.turns for p in turn.parts] if isinstance(content, Chat) else []
    return [part for part in (content, *parts) if isinstance(part, Image.Image)]


def split_answer(content: Text) -> tuple[Text, str | None]:
    """What is asked, and the answer that the content ends with, if any."""
    if isinstance(content, Completion):
        return content.prompt, content.answer
    if isinstance(content, Chat) and content.answer_turn == len(content.turns) - 1:
        return content._replace(turns=content.turns[:-1]), content.turns[-1].text
    return content, None


def with_texts(content: Text, change: Callable[[str], str], segment: str | None) -> Text:
    """Change the texts of one segment, or by default all but the answer."""

    def changed(text: str, *segments: str) -> str:
        is_chosen = "answer" not in segments if segment is None else segment in segments
        return change(text) if is_chosen else text

    def turns(chat: Chat) -> Iterator[Turn]:
        answer = len(chat.turns) if (found := chat.answer_turn) is None else found
        for k, turn in enumerate(chat.turns):
            segments = [turn.role, *["prompt"] * (k < answer), *["answer"] * (k == answer)]
            parts = (changed(p, *segments) if isinstance(p, str) else p for p in turn.parts)
            yield turn._replace(parts=tuple(parts))

    if isinstance(content, Chat):
        return content._replace(turns=tuple(turns(content)))
    if isinstance(content, Completion):
        return Completion(changed(content.prompt, "prompt"), changed(content.answer, "answer"))
    if isinstance(content, Pair):
        first, second = content
        return Pair(changed(first, "first", "prompt"), changed(second, "second", "prompt"))
    return changed(content, "text", "prompt")


@dataclass(frozen=True)
class Segments:
    """The segment of each token of one sequence."""

    names: np.ndarray  # the narrowest: `answer` and not `assistant`, `user` and not `prompt`
    prompt: int = 0  # how many tokens come before the answer
    taught: np.ndarray | None = None  # of a chat to train on: what the model must write itself

    @classmethod
    def of(cls, names: Sequence[str] | np.ndarray, has_prompt: bool = False) -> "Segments":
        array = np.array(names, object)
        return cls(array, int(np.append(array == "answer", True).argmax()) if has_prompt else 0)

    def __getitem__(self, segment: str) -> np.ndarray:
        """A mask of the segment's tokens."""
        if segment == "prompt":
            return np.arange(len(self.names)) < self.prompt
        if segment == "assistant":
            return np.isin(self.names, WRITTEN_BY_THE_MODEL)
        return np.asarray(self.names == segment)

    def queries(self, segment: str, with_choosers: bool) -> np.ndarray:
        """A mask of the segment's queries.

        In a causal model, a token is chosen by the query before it. `with_choosers` adds those
        queries to a segment that the model writes.
        """
        tokens = self[segment]
        if with_choosers and segment in WRITTEN_BY_THE_MODEL:
            return np.asarray(tokens | np.append(tokens[1:], False))
        return tokens

    def ends(self, choice: str | None, with_choosers: bool) -> np.ndarray:
        """Masks (2, n) of the tokens that an edge of `A` or `A:B` starts from, and may go to."""
        masks = np.ones((2, len(self.names)), bool)
        for row, segment in enumerate(choice.split(":") if choice else ()):
            masks[row] = self.queries(segment, with_choosers)
        return masks

    def at(self, places: np.ndarray) -> "Segments":
        taught = None if self.taught is None else self.taught[places]
        return Segments(self.names[places], int((places < self.prompt).sum()), taught)


@dataclass(frozen=True)
class Encoded:
    """A content as the model reads it, without padding."""

    arguments: Arguments = field(default_factory=dict)
    truncated: bool = False
    segments: Segments | None = None  # of `input_ids`
    decoder_segments: Segments | None = None  # of `decoder_input_ids`
    remarks: tuple[str, ...] = ()  # each completes "In 3 of the inputs, ..."
    answer: str | None = None  # that the model generated

    def with_remarks(self, *remarks: str) -> "Encoded":
        return replace(self, remarks=(*self.remarks, *remarks)) if remarks else self

    def count(self, segment: str) -> int:
        """How many tokens the segment has."""
        both = (self.segments, self.decoder_segments)
        return sum(int(own[segment].sum()) for own in both if own is not None)

    def answer_tokens(self) -> tuple[Any, np.ndarray]:
        """The ids of the sequence that holds the answer, and a mask of the answer's tokens."""
        segments = self.decoder_segments or self.segments
        assert segments is not None
        ids = self.arguments["decoder_" * (self.decoder_segments is not None) + "input_ids"]
        return ids, segments["answer"]

    def segments_of(self, stack: str, is_encoder_decoder: bool, tokens: int) -> Segments:
        """The segments of one stack's real tokens. Where they are not known, the names are ""."""
        segments = self.segments
        if stack == "vision" or (segments is None and "pixel_values" in self.arguments):
            return Segments.of(["image"] * tokens)
        if segments is not None and stack == "decoder" and is_encoder_decoder:
            # Without an answer, the decoder reads the encoder's text, shifted right.
            segments = self.decoder_segments or Segments.of([TEMPLATE, *segments.names[:-1]])
        is_known = segments is not None and len(segments.names) == tokens
        return segments if segments and is_known else Segments.of([""] * tokens)


def patch_name(row: int, column: int) -> str:
    return f"r{row}c{column}"
