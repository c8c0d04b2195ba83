"""Opening the data of `sources`, and finding which part of each prompt is its context."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from curvgraph.attribution.options import SourcesOptions
from curvgraph.contents import TEMPLATE, TEXT_WITH_IMAGES, Text, with_texts
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.inputs.cells import normalised_name, structure_in
from curvgraph.inputs.chats import messages_in
from curvgraph.inputs.columns import image_column
from curvgraph.inputs.sources import ReadyBatches, Source
from curvgraph.inputs.table import Row, Table
from curvgraph.inputs.templates import field_segment
from curvgraph.models.preprocessing import load_processor
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions
from curvgraph.origins import UNKNOWN, FilledTemplate
from curvgraph.runs.setup import Setup

_CONTEXT_NAMES = (
    "context contexts passage passages paragraph paragraphs document documents docs article text"
).split()
_QUESTION_NAMES = ("question", "query")
_NO_CONTEXTS = ("answer", "reasoning", TEMPLATE)
_BETWEEN_ITEMS = "\n\n"


class ContextSetup(Setup):
    """A set-up that also knows the `context`: the segment whose spans are scored.

    That is None if the user named none and there is neither a template nor an image.
    """

    def __init__(self, options: SourcesOptions) -> None:
        self._template_notes: list[Note] = []
        super().__init__(options)
        source = self.require_source("sources needs texts or chats, and not ready batches.")
        if source.kind == "image":
            raise _no_questions(source.table)
        if source.form.name == "pair":
            first, second = source.form.columns[:2]
            raise CurvgraphError(
                f"{source.table.name} holds pairs, which are no prompts: join them, as in "
                f"--template '{{{first}}} {{{second}}}'."
            )
        if not (options.generate or _has_answers(source)):
            raise CurvgraphError(
                f"{source.table.name} has no answers to trace: let the model write them with "
                "--generate 32, or name their column with --answer-column."
            )
        self.context = _choose_context(source, options.field)
        if self.context == "image" and options.spans:
            raise OptionError("spans", options.spans, "it cuts texts, so name one with --field")
        self.source = self.data = _with_items_as_paragraphs(source, self.context)

    @property
    def notes(self) -> list[Note]:
        return [*self._template_notes, *super().notes]

    def open_data(self, data: Any, options: DataOptions) -> Source | ReadyBatches:
        """A table of contexts and questions gets a template; one with images is a chat."""
        if data is None:
            raise CurvgraphError(
                "sources needs data: give --data a file of contexts and questions, such as "
                "data/passages.jsonl from `curvgraph samples`."
            )
        if isinstance(data, Iterator):
            data = list(data)
        elif type(data) is dict:  # one question, and not a DatasetDict
            data = [data]
        table = self._first_look(data, options)
        if table is not None:
            if TEXT_WITH_IMAGES in self.checkpoint.kinds and _has_images(table):
                options = replace(options, chat=True)
            if not (options.template or options.text_column or _has_chats(table)):
                options = self._with_default_template(table.columns, options)
        return super().open_data(data, options)

    def _first_look(self, data: Any, options: DataOptions) -> Table | None:
        with suppress(CurvgraphError):  # The second reading reports any fault.
            any_text = replace(options, template=None, text_column="1", answer_column=None)
            source = super().open_data(data, any_text)
            return source.table if isinstance(source, Source) else None
        return None

    def _with_default_template(self, columns: Sequence[str], options: DataOptions) -> DataOptions:
        context_names = [self.options.field] if self.options.field else _CONTEXT_NAMES
        contexts, questions = (
            [column for column in columns if normalised_name(column) in map(normalised_name, names)]
            for names in (context_names, _QUESTION_NAMES)
        )
        if len(contexts) != 1 or len(questions) != 1 or contexts == questions:
            return options
        template = f"{{{contexts[0]}}}\n\nQuestion: {{{questions[0]}}}"
        tokenizer = load_processor(self.checkpoint, "text", self.options.processor)
        chat = options.chat or bool(tokenizer.chat_template)
        if not chat:  # A given answer is joined as it is, while a model writes its own space.
            template += "\nAnswer:" if options.generate else "\nAnswer: "
        form = "a user's turn of a chat" if chat else "a plain text"
        text = f"Each prompt is {template!r}, as {form}; --template gives another."
        self._template_notes.append(Note("default-template", text))
        return replace(options, template=template, chat=chat)


def _has_answers(source: Source) -> bool:
    """Whether any input has an answer. A chat may consist of its question alone."""
    if source.form.name != "chat":
        return source.has_answers
    for _, row in source.rows():
        with suppress(CurvgraphError):
            if source.content(row).answer_turn is not None:
                return True
    return False


def _has_chats(table: Table) -> bool:
    [first_row] = table.rows_at([0])
    return any(map(messages_in, first_row.values()))


def _has_images(table: Table) -> bool:
    """Whether a column holds images. Raises if there is nothing to ask about them."""
    column = image_column(table, list(table.rows_at([0])))
    if column is not None and set(table.columns) <= {column, "label"}:
        raise _no_questions(table)
    return column is not None


def _no_questions(table: Table) -> CurvgraphError:
    return CurvgraphError(
        f"{table.name} holds images alone: give a vision-language model a table with the columns "
        "image and question."
    )


def _choose_context(source: Source, wanted: str | None) -> str | None:
    form = source.form
    if wanted is not None:
        choices = [name for name in (*form.segments, "prompt") if name not in _NO_CONTEXTS]
        choices = [name for name in dict.fromkeys(choices) if name != "image" or source.has_images]
        for name in (field_segment(wanted), normalised_name(wanted)):
            if name in choices:
                return name
        if not form.fields and normalised_name(wanted) == normalised_name(form.columns[0]):
            return "prompt"
        raise OptionError("field", wanted, f"choose from {', '.join(choices)}")
    if source.has_images:
        return "image"
    named_as_context = [name for name in form.fields if name in map(field_segment, _CONTEXT_NAMES)]
    candidates = named_as_context or form.fields
    if len(candidates) > 1:
        flags = " or ".join(f"--field {name}" for name in candidates)
        raise CurvgraphError(f"Several fields of the template may be the context: give {flags}.")
    return candidates[0] if candidates else None


def _with_items_as_paragraphs(source: Source, context: str | None) -> Source:
    """Let a list of passages have blank lines between its items, also if it is stored as text."""
    form = source.form
    columns = [column for column in form.columns if field_segment(column) == context]

    def read(row: Row) -> Text:
        lists = {column: structure_in(row.get(column)) for column in columns}
        lists = {column: cell for column, cell in lists.items() if _is_list_of_texts(cell)}
        return with_texts(form.read({**row, **lists}), partial(_spaced_out, context), segment=None)

    return replace(source, form=replace(form, read=read)) if context in form.fields else source


def _is_list_of_texts(cell: Any) -> bool:
    return isinstance(cell, list) and all(isinstance(item, str) for item in cell)


def _spaced_out(field: str | None, text: str) -> str:
    if not isinstance(text, FilledTemplate):
        return text
    return FilledTemplate.of(
        piece._replace(text=_BETWEEN_ITEMS)
        if piece.field == field and piece.start == UNKNOWN
        else piece
        for piece in text.pieces
    )
