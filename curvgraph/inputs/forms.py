"""Choosing how a table's rows are read: as texts, pairs, prompts with answers, chats or images."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import cycle
from typing import Any

from curvgraph.contents import SEGMENTS_BY_FORM, TEXT_WITH_IMAGES, Chat, Completion, Pair
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.cells import as_text, filled_text, is_missing, normalised_name, structure_in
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
from curvgraph.inputs.templates import Template, field_segment
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions
from curvgraph.paths import shown_path

_PLURAL = {"text": "text", "image": "images"}


@dataclass(frozen=True)
class Form:
    """How a row becomes a content: the text, pair, completion, chat or image that a model reads."""

    name: str  # text, pair, completion, chat or image
    columns: tuple[str, ...]  # the columns that it reads, the main one first
    read: Callable[[Row], Any]  # raises with the reason if the row has no content
    notes: tuple[Note, ...] = ()
    fields: tuple[str, ...] = ()  # the segments of its template's fields

    @property
    def segments(self) -> tuple[str, ...]:
        return (*SEGMENTS_BY_FORM[self.name], *self.fields)


def choose_form(
    table: Table, sample: Rows, kinds: Sequence[str], model_name: str, options: DataOptions
) -> Form:
    """Choose the form for a model that reads these `kinds` of input."""
    chooser = _FormChooser(table, sample, options, reads_images=TEXT_WITH_IMAGES in kinds)
    user_names_texts = bool(options.text_column or options.template)
    images = None if user_names_texts else image_column(table, sample)
    if images is not None and "image" in kinds:
        return Form("image", (images,), lambda row: open_image(row.get(images), table.folder))
    other_columns = [column for column in table.columns if column != images]
    if "text" in kinds and (
        images is None
        or TEXT_NAMES & set(map(normalised_name, other_columns))
        or (options.chat and TEXT_WITH_IMAGES in kinds)
        or chooser.stored_chat(other_columns)
    ):
        return chooser.text_form(other_columns)
    model_reads = _PLURAL[kinds[0]]
    table_holds = _PLURAL["text" if images is None else "image"]
    raise CurvgraphError(
        f"{model_name} reads {model_reads}, but {table.name} holds {table_holds}: "
        f"give it {model_reads}, or choose a model for {table_holds}."
    )


@dataclass(frozen=True)
class _FormChooser:
    """Chooses among the forms for a text model, by the options and a sample of the rows."""

    table: Table
    sample: Rows
    options: DataOptions
    reads_images: bool  # whether the model reads images inside a chat

    def text_form(self, columns: Sequence[str]) -> Form:
        """The form that the options name, or else the one that the `columns` suggest."""
        options = self.options
        second = self._named_by_user(options.pair_column, "--pair-column")
        answer = self._named_by_user(options.answer_column, "--answer-column")
        fields: tuple[str, ...] = ()
        if options.template is not None:
            template = Template.parse(options.template, self.table.name, self.table.columns)
            form = Form("text", template.columns, template.fill)
            fields = tuple(dict.fromkeys(map(field_segment, template.columns)))
        elif (first := self._named_by_user(options.text_column, "--text-column")) is not None:
            if not self._holds_chats(first):
                form = self._text_or_words_form(first)
            elif second:
                form = self._messages_form([first])
            else:
                return self._messages_form([first], reply=answer)
        elif answer and (chat_columns := self._chat_columns(columns, without=answer)):
            return self._messages_form(chat_columns[:1], reply=answer)
        elif second or answer:
            others = [column for column in columns if column not in (second, answer)]
            form = self._text_or_words_form(text_column(self.table.name, others, self.sample))
        else:
            form = self._detect_form(columns)
        following = second or answer
        if following and (form.name != "text" or following in form.columns):
            raise CurvgraphError(
                f"{following!r} cannot follow {form.columns[0]!r}: name two different "
                "columns of plain texts."
            )
        if second:
            form = _pair_form(form, second)
        elif answer:
            form = _completion_form(form, answer)
        if options.chat and form.name != "chat":
            form = self._as_chat(form)
        return replace(form, fields=fields)

    def stored_chat(self, columns: Sequence[str]) -> Form | None:
        """The form of data that holds chats: as messages, or in Alpaca's columns."""
        prompt_and_completion = self._columns_called("prompt", "completion")
        if any(map(self._holds_chats, prompt_and_completion)):
            return self._messages_form(prompt_and_completion)
        if chat_columns := self._chat_columns(columns):
            return self._messages_form(chat_columns)
        if instruction_columns := self._instruction_columns():
            return self._alpaca_form(*instruction_columns)
        return None

    def _chat_columns(self, columns: Sequence[str], without: str | None = None) -> list[str]:
        """A list of the one column of chats, or an empty list. Raises if several could be meant."""
        chats = [column for column in columns if column != without and self._holds_chats(column)]
        for preferred in (("messages", "conversations"), ("prompt",)):
            chats = [column for column in chats if normalised_name(column) in preferred] or chats
        if len(chats) > 1:
            raise CurvgraphError(
                f"{self.table.name} has chats in {' and '.join(map(repr, chats))}: "
                "choose one with --text-column."
            )
        return chats

    def _detect_form(self, columns: Sequence[str]) -> Form:
        """The form of a table whose columns the user has not named."""
        for first, second in filter(None, (self._columns_called(*names) for names in PAIR_NAMES)):
            if not all(is_missing(row.get(second)) for row in self.sample):
                return _pair_form(_plain_text_form(first), second)
        # A column called text goes before any chats, since a dataset's makers train on it.
        texts = [column for column in self._columns_called("text") if not self._holds_chats(column)]
        if texts and not self.options.chat:
            has_chats = self._instruction_columns() or any(map(self._holds_chats, columns))
            note = Note(
                "chats-not-read",
                f"{shown_path(self.table.name)} also holds chats, which --chat would read.",
            )
            return replace(_plain_text_form(texts[0]), notes=(note,) if has_chats else ())
        if chat_form := self.stored_chat(columns):
            return chat_form
        if prompt_and_completion := self._columns_called("prompt", "completion"):
            prompt, completion = prompt_and_completion
            return _completion_form(_plain_text_form(prompt), completion)
        # A model that is to answer needs a prompt and not a pair. Only a template can make one.
        pair = () if self.options.generate else self._columns_called("question", "context")
        if pair and all(isinstance(row.get(column), str) for row in self.sample for column in pair):
            question, context = pair
            return _pair_form(_plain_text_form(question), context)
        return self._text_or_words_form(text_column(self.table.name, columns, self.sample))

    def _text_or_words_form(self, column: str) -> Form:
        """The form of a column of texts, or of lists of words, which are joined with spaces."""
        if not holds_words(column, self.sample):
            return _plain_text_form(column)

        def joined(row: Row) -> str:
            words = structure_in(row.get(column))
            return filled_text(" ".join(map(as_text, words)) if isinstance(words, list) else words)

        note = Note("words-joined", f"The words in the column {column!r} are joined with spaces.")
        return Form("text", (column,), joined, (note,))

    def _instruction_columns(self) -> tuple[str, ...]:
        """The columns of an instruction and its answer, as Alpaca or Dolly names them."""
        alpaca_columns = self._columns_called("instruction", "output")
        return alpaca_columns or self._columns_called("instruction", "response")

    def _columns_called(self, *names: str) -> tuple[str, ...]:
        """The columns with these names in any case, if the table has each of them once."""
        matches = [
            [column for column in self.table.columns if normalised_name(column) == name]
            for name in names
        ]
        if any(len(columns) != 1 for columns in matches):
            return ()
        return tuple(column for [column] in matches)

    def _column_called(self, *alternatives: str) -> str | None:
        """The column with the first of these names that the table has once, in any case."""
        for name in alternatives:
            if columns := self._columns_called(name):
                return columns[0]
        return None

    def _named_by_user(self, wanted: str | None, flag: str) -> str | None:
        return named_column(self.table.name, self.table.columns, wanted, flag) if wanted else None

    def _holds_chats(self, column: str) -> bool:
        cells = [row[column] for row in self.sample if not is_missing(row.get(column))]
        return 2 * sum(messages_in(cell) is not None for cell in cells) > len(cells)

    def _messages_form(self, columns: Sequence[str], reply: str | None = None) -> Form:
        """The form of chats that are stored as messages, in one column or in two.

        The column `reply` gives each chat its last turn. In preference data, it is `chosen`
        by default.
        """
        is_prompt = len(columns) == 1 and normalised_name(columns[0]) not in ("chosen", "rejected")
        if reply is None and is_prompt and self._lacks_replies(columns[0]):
            preference_columns = self._columns_called("chosen", "rejected")
            reply = preference_columns[0] if preference_columns else None

        def messages(row: Row) -> list[Any]:
            chat: list[Any] = []
            for column, role in zip(columns, ("user", "assistant"), strict=False):
                cell_messages = messages_in(row.get(column))
                if cell_messages is not None:
                    chat += cell_messages
                elif len(columns) == 1:
                    raise CurvgraphError(f"its {column} is not a list of messages")
                else:
                    chat.append(_message(role, filled_text(row.get(column), column)))
            return chat if reply is None else with_reply(chat, row.get(reply), reply)

        return self._chat_form((*columns, reply) if reply else tuple(columns), messages)

    def _lacks_replies(self, column: str) -> bool:
        """Whether the chats in a column end before the assistant's last turn."""
        chats = filter(None, (messages_in(row.get(column)) for row in self.sample))
        return not all(map(ends_with_a_reply, chats))

    def _alpaca_form(self, instruction: str, output: str) -> Form:
        """The form of chats that are stored as an instruction, its output and any earlier turns."""
        context = self._columns_called("input") or self._columns_called("context")
        question_columns = (instruction, *context)

        def messages(row: Row) -> list[Any]:
            cells = [as_text(row.get(column)) for column in question_columns]
            question = "\n\n".join(text for text in cells if text.strip())
            history = structure_in(row.get("history"))
            texts: list[Any] = []
            if isinstance(history, list):
                texts += [text for exchange in history for text in exchange]
            texts.append(filled_text(question, instruction))
            if not is_missing(row.get(output)):
                texts.append(row.get(output))
            return list(map(_message, cycle(("user", "assistant")), texts))

        return self._chat_form((*question_columns, output), messages)

    def _as_chat(self, form: Form) -> Form:
        """Turn a text into a user's turn, and any answer into the assistant's."""
        if form.name == "pair":
            raise CurvgraphError("A pair is not a chat: join its texts with --template.")

        def messages(row: Row) -> list[Any]:
            content = form.read(row)
            texts = content if isinstance(content, Completion) else [content]
            return list(map(_message, ("user", "assistant"), texts))

        images = image_column(self.table, self.sample) if self.reads_images else None
        return self._chat_form(form.columns, messages, images)

    def _chat_form(
        self,
        columns: tuple[str, ...],
        messages: Callable[[Row], list[Any]],
        images: str | None = None,
    ) -> Form:
        """The form of any chat, with the table's system prompts, tools and images added."""
        system = self._column_called("system")
        tools = self._column_called("tools", "functions")
        images = images or self._column_called("images", "image")
        folder = self.table.folder

        def read(row: Row) -> Chat:
            chat = read_chat(messages(row), _cell(row, images), _cell(row, tools), folder)
            system_prompt = _cell(row, system)
            if is_missing(system_prompt) or chat.turns[0].role == "system":
                return chat
            system_message = _message("system", system_prompt)
            opening = read_chat([system_message], images=None, tools=None, folder=folder)
            return chat._replace(turns=opening.turns + chat.turns)

        return Form("chat", (*columns, *filter(None, (system, tools, images))), read)


def _cell(row: Row, column: str | None) -> Any:
    return None if column is None else row.get(column)


def _message(role: str, content: Any) -> dict[str, Any]:
    return {"role": role, "content": content}


def _plain_text_form(column: str) -> Form:
    return Form("text", (column,), lambda row: filled_text(row.get(column)))


def _pair_form(first: Form, second: str) -> Form:
    def read(row: Row) -> Pair:
        return Pair(first.read(row), filled_text(row.get(second), "second text"))

    return Form("pair", (*first.columns, second), read)


def _completion_form(prompt: Form, column: str) -> Form:
    def read(row: Row) -> Completion:
        answer = row.get(column)
        if not isinstance(answer, str):
            answers = structure_in(answer)
            if isinstance(answers, list):
                answer = answers[0] if answers else None
        return Completion(prompt.read(row), as_text(answer))

    return Form("completion", (*prompt.columns, column), read)
