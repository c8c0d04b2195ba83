"""Choosing how a table's rows are read: as texts, pairs, prompts with answers, chats or images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from curvgraph.contents import ILLUSTRATED, ROLES, TEMPLATE, Chat, Completion, Pair
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import as_text, filled_text, is_missing, plain, structure_in
from curvgraph.inputs.chats import ends_with_a_reply, messages_in, read_chat, with_reply
from curvgraph.inputs.columns import (
    PAIR_NAMES,
    TEXT_NAMES,
    holds_words,
    image_column,
    named_column,
    text_column,
)
from curvgraph.inputs.images import open_image
from curvgraph.inputs.table import Row, Rows, Table
from curvgraph.inputs.templates import Template
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions
from curvgraph.paths import shown_path

_PLURAL = {"text": "text", "image": "images"}
_SEGMENTS = {
    "text": ("text", TEMPLATE),
    "pair": ("first", "second", TEMPLATE),
    "completion": ("prompt", "answer", TEMPLATE),
    "chat": ("prompt", "answer", "reasoning", *ROLES, TEMPLATE, "image"),
    "image": ("image",),
}


@dataclass(frozen=True)
class Form:
    """How a row becomes a content."""

    name: str  # text, pair, completion, chat or image
    columns: tuple[str, ...]  # that it reads, the main one first
    read: Callable[[Row], Any]  # raises with the reason if the row has no content
    notes: tuple[Note, ...] = ()

    @property
    def segments(self) -> tuple[str, ...]:
        return _SEGMENTS[self.name]


def choose_form(
    table: Table, sample: Rows, kinds: Sequence[str], model_name: str, options: DataOptions
) -> Form:
    """Choose the form for a model that reads these `kinds` of input."""
    chooser = _Chooser(table, sample, options, ILLUSTRATED in kinds)
    is_named = bool(options.text_column or options.template)
    images = None if is_named else image_column(table, sample)
    if images is not None and "image" in kinds:
        return Form("image", (images,), lambda row: open_image(row.get(images), table.folder))
    others = [column for column in table.columns if column != images]
    if "text" in kinds and (
        images is None
        or TEXT_NAMES & set(map(plain, others))
        or (options.chat and ILLUSTRATED in kinds)
        or chooser.stored_chat(others)
    ):
        return chooser.text_form(others)
    given = "text" if images is None else "image"
    raise CurvgraphError(
        f"{model_name} reads {_PLURAL[kinds[0]]}, but {table.name} holds {_PLURAL[given]}: "
        f"give it {_PLURAL[kinds[0]]}, or choose a model for {_PLURAL[given]}."
    )


@dataclass(frozen=True)
class _Chooser:
    table: Table
    sample: Rows
    options: DataOptions
    reads_images: bool

    def text_form(self, columns: Sequence[str]) -> Form:
        options = self.options
        second = self._named(options.pair_column, "--pair-column")
        answer = self._named(options.answer_column, "--answer-column")
        if options.template is not None:
            template = Template.parse(options.template, self.table.name, self.table.columns)
            form = Form("text", template.columns, template.fill)
        elif (column := self._named(options.text_column, "--text-column")) is not None:
            if self._holds_chats(column) and not second:
                return self._chat([column], answer)
            form = self._chat([column]) if self._holds_chats(column) else self._text(column)
        elif answer and (chats := self._chat_columns(columns, without=answer)):
            return self._chat(chats[:1], answer)
        elif second or answer:
            others = [column for column in columns if column not in (second, answer)]
            form = self._text(text_column(self.table.name, others, self.sample))
        else:
            form = self._detected(columns)
        if (second or answer) and (form.name != "text" or (second or answer) in form.columns):
            raise CurvgraphError(
                f"{second or answer!r} cannot follow {form.columns[0]!r}: name two different "
                "columns of plain texts."
            )
        form = _pair(form, second) if second else _completion(form, answer) if answer else form
        return self._as_chat(form) if options.chat and form.name != "chat" else form

    def stored_chat(self, columns: Sequence[str]) -> Form | None:
        """The form of data that holds chats: as messages, or in Alpaca's columns."""
        if (both := self._find("prompt", "completion")) and any(map(self._holds_chats, both)):
            return self._chat(both)
        if chats := self._chat_columns(columns):
            return self._chat(chats)
        if alpaca := self._instructions():
            return self._alpaca(*alpaca)
        return None

    def _chat_columns(self, columns: Sequence[str], without: str | None = None) -> list[str]:
        """The column of the chats, if there is one. Raises if several could be."""
        chats = [column for column in columns if column != without and self._holds_chats(column)]
        for names in (("messages", "conversations"), ("prompt",)):
            chats = [column for column in chats if plain(column) in names] or chats
        if len(chats) > 1:
            raise CurvgraphError(
                f"{self.table.name} has chats in {' and '.join(map(repr, chats))}: "
                "choose one with --text-column."
            )
        return chats

    def _detected(self, columns: Sequence[str]) -> Form:
        for first, second in filter(None, (self._find(*names) for names in PAIR_NAMES)):
            if not all(is_missing(row.get(second)) for row in self.sample):
                return _pair(_text(first), second)
        texts = [c for c in self._find("text") if not self._holds_chats(c)]
        if texts and not self.options.chat:  # Such a column is what a dataset's makers train on.
            has_chats = self._instructions() or any(map(self._holds_chats, columns))
            note = Note(
                "chats-not-read",
                f"{shown_path(self.table.name)} also holds chats, which --chat would read.",
            )
            return replace(_text(texts[0]), notes=(note,) if has_chats else ())
        if chat := self.stored_chat(columns):
            return chat
        if both := self._find("prompt", "completion"):
            return _completion(_text(both[0]), both[1])
        # A model that is to answer needs a prompt, which only a template can give it.
        both = () if self.options.generate else self._find("question", "context")
        if both and all(isinstance(row.get(c), str) for row in self.sample for c in both):
            return _pair(_text(both[0]), both[1])
        return self._text(text_column(self.table.name, columns, self.sample))

    def _text(self, column: str) -> Form:
        if not holds_words(column, self.sample):
            return _text(column)

        def joined(row: Row) -> str:
            words = structure_in(row.get(column))
            return filled_text(" ".join(map(as_text, words)) if isinstance(words, list) else words)

        note = Note("words-joined", f"The words in the column {column!r} are joined with spaces.")
        return Form("text", (column,), joined, (note,))

    def _instructions(self) -> tuple[str, ...]:
        """The columns of an instruction and its answer, as Alpaca or Dolly names them."""
        return self._find("instruction", "output") or self._find("instruction", "response")

    def _find(self, *names: str) -> tuple[str, ...]:
        """The columns with these names in any case, if the table has each of them once."""
        found = [[c for c in self.table.columns if plain(c) == name] for name in names]
        return tuple(own[0] for own in found) if all(len(own) == 1 for own in found) else ()

    def _named(self, wanted: str | None, flag: str) -> str | None:
        return named_column(self.table.name, self.table.columns, wanted, flag) if wanted else None

    def _holds_chats(self, column: str) -> bool:
        cells = [row[column] for row in self.sample if not is_missing(row.get(column))]
        return 2 * sum(messages_in(cell) is not None for cell in cells) > len(cells)

    def _chat(self, columns: Sequence[str], reply: str | None = None) -> Form:
        """Chats from their columns, ended by the `reply` in another, or by the chosen one."""
        is_prompt = len(columns) == 1 and plain(columns[0]) not in ("chosen", "rejected")
        if reply is None and is_prompt and self._lacks_replies(columns[0]):
            reply = next(iter(self._find("chosen", "rejected")), None)

        def messages(row: Row) -> list[Any]:
            found: list[Any] = []
            for column, role in zip(columns, ("user", "assistant"), strict=False):
                own = messages_in(row.get(column))
                if own is None and len(columns) == 1:
                    raise CurvgraphError(f"its {column} is not a list of messages")
                found += own or [_message(role, filled_text(row.get(column), column))]
            return found if reply is None else with_reply(found, row.get(reply), reply)

        return self._chat_form((*columns, *filter(None, [reply])), messages)

    def _lacks_replies(self, column: str) -> bool:
        """Whether the chats in a column end before the assistant's last turn."""
        chats = filter(None, (messages_in(row.get(column)) for row in self.sample))
        return not all(map(ends_with_a_reply, chats))

    def _alpaca(self, instruction: str, output: str) -> Form:
        asked = (instruction, *(self._find("input") or self._find("context")))

        def messages(row: Row) -> list[Any]:
            texts = [text for column in asked if (text := as_text(row.get(column))).strip()]
            history = structure_in(row.get("history"))
            said = [
                *(text for pair in (history if isinstance(history, list) else ()) for text in pair),
                filled_text("\n\n".join(texts), instruction),
                *[row.get(output)] * (not is_missing(row.get(output))),
            ]
            return [_message(("user", "assistant")[k % 2], text) for k, text in enumerate(said)]

        return self._chat_form((*asked, output), messages)

    def _as_chat(self, form: Form) -> Form:
        if form.name == "pair":
            raise CurvgraphError("A pair is not a chat: join its texts with --template.")

        def messages(row: Row) -> list[Any]:
            content = form.read(row)
            texts = content if isinstance(content, Completion) else [content]
            return list(map(_message, ("user", "assistant"), texts))

        pictures = image_column(self.table, self.sample) if self.reads_images else None
        return self._chat_form(form.columns, messages, pictures)

    def _chat_form(
        self,
        columns: tuple[str, ...],
        messages: Callable[[Row], list[Any]],
        images: str | None = None,
    ) -> Form:
        system = next(iter(self._find("system")), None)
        tools = next(iter(self._find("tools") or self._find("functions")), None)
        images = images or next(iter(self._find("images") or self._find("image")), None)

        def read(row: Row) -> Chat:
            cell = partial(_cell, row)
            said = messages(row)
            chat = read_chat(said, cell(images), cell(tools), self.table.folder)
            if is_missing(cell(system)) or chat.turns[0].role == "system":
                return chat
            first = read_chat([_message("system", cell(system))], None, None, self.table.folder)
            return chat._replace(turns=first.turns + chat.turns)

        return Form("chat", (*columns, *filter(None, (system, tools, images))), read)


def _cell(row: Row, column: str | None) -> Any:
    return None if column is None else row.get(column)


def _message(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "content": content}


def _text(column: str) -> Form:
    return Form("text", (column,), lambda row: filled_text(row.get(column)))


def _pair(first: Form, second: str) -> Form:
    def read(row: Row) -> Pair:
        return Pair(first.read(row), filled_text(row.get(second), "second text"))

    return Form("pair", (*first.columns, second), read)


def _completion(prompt: Form, column: str) -> Form:
    def read(row: Row) -> Completion:
        answer = row.get(column)
        if not isinstance(answer, str) and isinstance(answers := structure_in(answer), list):
            answer = answers[0] if answers else None
        return Completion(prompt.read(row), as_text(answer))

    return Form("completion", (*prompt.columns, column), read)
