"""What an input can be, and what becomes of it as tokens. Readers and models share these."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from curvgraph.origins import FilledTemplate, Piece, pieces_of, unknown_origins

Arguments = dict[str, Any]

ROLES = ("system", "user", "assistant", "tool")
# The segment of the tokens that a tokenizer or a chat template adds.
TEMPLATE = "template"
WRITTEN_BY_THE_MODEL = ("answer", "assistant", "reasoning")
SEGMENTS_BY_FORM = {
    "text": ("text", TEMPLATE),
    "pair": ("first", "second", TEMPLATE),
    "completion": ("prompt", "answer", TEMPLATE),
    "chat": ("prompt", "answer", "reasoning", *ROLES, TEMPLATE, "image"),
    "image": ("image",),
}
ALL_SEGMENTS = {segment for segments in SEGMENTS_BY_FORM.values() for segment in segments}
# The keys under which a message may hold the reasoning before its content.
REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# The kind of input that a model reads if it takes images inside a text.
TEXT_WITH_IMAGES = "text with images"

NO_LABEL = -100  # The loss ignores a token with this label.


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
        for key in REASONING_KEYS:
            if key in self.extras:
                return str(self.extras[key])
        return None

    def texts_with_pieces(self, number: int) -> Iterator[tuple[str, tuple[Piece, ...]]]:
        """Yield each text among the parts, and where it comes from if this is turn `number`."""
        start = 0
        for part in self.parts:
            if isinstance(part, str):
                yield part, pieces_of(part, number, start)
                start += len(part)


class Chat(NamedTuple):
    turns: tuple[Turn, ...]
    tools: Any = None

    @property
    def answer_turn(self) -> int | None:
        """The index of the last assistant turn."""
        indices = [index for index, turn in enumerate(self.turns) if turn.role == "assistant"]
        return max(indices, default=None)


Text = str | Pair | Completion | Chat


def images_in(content: Any) -> list[Image.Image]:
    if isinstance(content, Chat):
        parts = [part for turn in content.turns for part in turn.parts]
        return [part for part in parts if isinstance(part, Image.Image)]
    return [content] if isinstance(content, Image.Image) else []


def split_answer(content: Text) -> tuple[Text, str | None]:
    """Split a content into what is asked, and the answer that it ends with, if any."""
    if isinstance(content, Completion):
        return content.prompt, content.answer
    if isinstance(content, Chat) and content.answer_turn == len(content.turns) - 1:
        return content._replace(turns=content.turns[:-1]), content.turns[-1].text
    return content, None


def with_texts(content: Text, change: Callable[[str], str], segment: str | None) -> Text:
    """Change the texts of one segment, or by default all but the answer."""

    def changed(text: str, *segments: str) -> str:
        is_chosen = "answer" not in segments if segment is None else segment in segments
        if is_chosen:
            return change(text)
        if segment and isinstance(text, FilledTemplate):
            return text.with_field_changed(segment, change)
        return text

    def changed_turns(chat: Chat) -> Iterator[Turn]:
        answer_turn = chat.answer_turn
        for index, turn in enumerate(chat.turns):
            segments = [turn.role]
            if answer_turn is None or index < answer_turn:
                segments.append("prompt")
            elif index == answer_turn:
                segments.append("answer")
            parts = [
                changed(part, *segments) if isinstance(part, str) else part for part in turn.parts
            ]
            yield turn._replace(parts=tuple(parts))

    if isinstance(content, Chat):
        return content._replace(turns=tuple(changed_turns(content)))
    if isinstance(content, Completion):
        return Completion(changed(content.prompt, "prompt"), changed(content.answer, "answer"))
    if isinstance(content, Pair):
        first, second = content
        return Pair(changed(first, "first", "prompt"), changed(second, "second", "prompt"))
    return changed(content, "text", "prompt")


@dataclass(frozen=True)
class Segments:
    """The segment of each token of one sequence."""

    # Each token's segment in its form: `answer` and not `assistant`, `user` and not `prompt`.
    names: np.ndarray
    origins: np.ndarray  # each token's `ORIGIN`, whose template field is a segment too
    prompt: int = 0  # how many tokens come before the answer
    taught: np.ndarray | None = None  # in a chat to train on, the tokens that the model must write

    @classmethod
    def of(
        cls,
        names: Sequence[str] | np.ndarray,
        origins: np.ndarray | None = None,
        has_prompt: bool = False,
    ) -> "Segments":
        """Make segments from each token's name. A prompt is all that comes before the answer."""
        name_array = np.array(names, object)
        if origins is None:
            origins = unknown_origins(len(names))
        if not has_prompt:
            return cls(name_array, origins)
        # The appended True lets the prompt run to the end if there is no answer.
        answer_start = int(np.append(name_array == "answer", True).argmax())
        return cls(name_array, origins, prompt=answer_start)

    def __getitem__(self, segment: str) -> np.ndarray:
        """Return a mask of the segment's tokens."""
        if segment == "prompt":
            return np.arange(len(self.names)) < self.prompt
        if segment == "assistant":
            return np.isin(self.names, WRITTEN_BY_THE_MODEL)
        return np.asarray((self.names == segment) | (self.origins["field"] == segment))

    @property
    def narrowest(self) -> np.ndarray:
        """Each token's template field, or else its name."""
        fields = self.origins["field"]
        return np.where(fields == "", self.names, fields)

    def followed_by(self, other: "Segments") -> "Segments":
        """Append tokens that are neither part of the prompt, nor taught."""
        names = np.append(self.names, other.names)
        return Segments(names, np.append(self.origins, other.origins), self.prompt)

    def queries(self, segment: str, with_choosers: bool) -> np.ndarray:
        """Return a mask of the segment's queries.

        In a causal model, a token is chosen by the query before it. `with_choosers` adds those
        queries to a segment that the model writes.
        """
        tokens = self[segment]
        if with_choosers and segment in WRITTEN_BY_THE_MODEL:
            return np.asarray(tokens | np.append(tokens[1:], False))
        return tokens

    def ends(self, choice: str | None, with_choosers: bool) -> np.ndarray:
        """Return masks (2, n) of the tokens that an edge may start from, and may go to.

        `choice` names one segment as in `A`, or two as in `A:B`. An end without one is not limited.
        """
        masks = np.ones((2, len(self.names)), bool)
        if choice:
            for row, segment in enumerate(choice.split(":")):
                masks[row] = self.queries(segment, with_choosers)
        return masks

    def at(self, places: np.ndarray) -> "Segments":
        """Return the segments of the tokens at these places."""
        taught = None if self.taught is None else self.taught[places]
        prompt = int((places < self.prompt).sum())
        return Segments(self.names[places], self.origins[places], prompt, taught)


@dataclass(frozen=True)
class Encoded:
    """A content as the model reads it, without padding."""

    arguments: Arguments = field(default_factory=dict)
    truncated: bool = False
    segments: Segments | None = None  # of `input_ids`
    decoder_segments: Segments | None = None  # of `decoder_input_ids`
    remarks: tuple[str, ...] = ()  # each completes "In 3 of the inputs, ..."
    answer: str | None = None  # the answer that the model generated

    def with_remarks(self, *remarks: str) -> "Encoded":
        return replace(self, remarks=(*self.remarks, *remarks)) if remarks else self

    def count(self, segment: str) -> int:
        """Count the segment's tokens."""
        sequences = (self.segments, self.decoder_segments)
        return sum(int(segments[segment].sum()) for segments in sequences if segments is not None)

    def answer_tokens(self) -> tuple[Any, np.ndarray]:
        """Return the ids of the sequence that holds the answer, and a mask of the answer in it."""
        segments = self.decoder_segments or self.segments
        assert segments is not None
        ids_key = "input_ids" if self.decoder_segments is None else "decoder_input_ids"
        return self.arguments[ids_key], segments["answer"]

    def segments_of(self, stack: str, is_encoder_decoder: bool, tokens: int) -> Segments:
        """Return the segments of one stack's real tokens. Unknown segments have empty names."""
        segments = self.segments
        if stack == "vision" or (segments is None and "pixel_values" in self.arguments):
            return Segments.of(["image"] * tokens)
        if segments is not None and stack == "decoder" and is_encoder_decoder:
            # Without an answer, the decoder reads the encoder's text, shifted right.
            all_but_last = segments.at(np.arange(len(segments.names) - 1))
            segments = self.decoder_segments or Segments.of([TEMPLATE]).followed_by(all_but_last)
        if segments is not None and len(segments.names) == tokens:
            return segments
        return Segments.of([""] * tokens)


def patch_name(row: int, column: int) -> str:
    return f"r{row}c{column}"
