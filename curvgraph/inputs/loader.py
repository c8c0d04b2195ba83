"""The input record, and the one loop that reads, skips, encodes and batches inputs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Protocol, Self

from curvgraph.contents import Arguments, Encoded, images_in
from curvgraph.errors import CurvgraphError, TooLongError, data_changed
from curvgraph.inputs.batch_sizes import sized_batches, token_count
from curvgraph.inputs.images import REMARK
from curvgraph.inputs.label_values import Label
from curvgraph.inputs.related import Relations
from curvgraph.inputs.sources import Source, checksum
from curvgraph.inputs.table import Row
from curvgraph.notes import SKIPPED, TRUNCATED, UNKNOWN_TOKENS, UNKNOWN_TOKENS_REMARK, Note, warning
from curvgraph.parallel import ONE_PROCESS, Processes

Skipped = Sequence[Mapping[str, Any]]
_NO_COLUMNS: Any = {}


class Input(NamedTuple):
    """One usable input."""

    position: int  # in the data
    name: str
    truncated: bool
    checksum: str  # of the content
    order: int  # how many usable inputs this process read before it
    content: Any = None  # a text, a pair, a chat or an image; a ready batch has none
    columns: Row = _NO_COLUMNS  # the user's own, as the data has them
    label: Label | None = None
    encoded: Encoded = Encoded()

    @property
    def identity(self) -> tuple[int, str, bool, str]:
        """The first fields of the input's row in inputs.csv."""
        return self.position, self.name, self.truncated, self.checksum


class InputBatch(NamedTuple):
    inputs: list[Input]
    arguments: Arguments


class _Unusable(Exception):
    """Raised to skip an input. Its argument is the input's entry in the run's list of skips."""


class Encoder(Protocol):
    """Turns contents into a model's arguments."""

    can_pad: bool

    def pieces(self, content: Any) -> list[Encoded]:
        """The content in one piece or several. Raises with the reason if it cannot be used."""

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        """The batch with the model's generated answers added, if any are asked for."""

    def collate(self, items: Sequence[Arguments]) -> Arguments: ...


@dataclass(kw_only=True)
class Progress:
    """What one process has read so far, and what was already done before the run was resumed.

    Processes take whole batches in turn. So neither their number nor a resumption changes which
    batch an input is in, which would change the rounding of its attention maps.
    """

    processes: Processes = ONE_PROCESS
    done: Mapping[int, str] = field(default_factory=dict)  # checksums, from before a resumption
    usable: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)
    relations: Relations = field(default_factory=Relations)

    def owns(self, batch: int) -> bool:
        """Whether the batch with this number is this process's to read."""
        return batch % self.processes.count == self.processes.rank

    def count(self, position: int, digest: str) -> int:
        """Count a usable input, and return its `order`."""
        if self.done.get(position, digest) != digest:
            raise data_changed(f"input {position} has changed")
        self.relations.add_checksum(position, digest)
        self.usable += 1
        return self.usable - 1


@dataclass
class Loader(Progress):
    """Reads a source's rows, and gives the usable ones encoded, singly or in batches."""

    source: Source
    encoder: Encoder
    batch_size: int = 1
    label_of: Callable[[Row], Label] | None = None  # raises with the reason if there is none

    def inputs(self) -> Iterator[Input]:
        """Every usable input. Raises at the end if there was none."""
        yield from self._usable_inputs(self.source.rows())
        if not self.usable:
            raise nothing_usable(self.skipped)

    def batches(self) -> Iterator[InputBatch]:
        """This process's batches, without the inputs that are done."""
        for number, rows in self._rows_by_batch():
            if not self.owns(number):
                continue
            for _, compatible in groupby(self._usable_inputs(rows), _batch_key):
                for prompts in self._in_sized_batches(compatible):
                    # Generated answers make the inputs longer, so the batch is sized again.
                    for inputs in self._in_sized_batches(self._with_generated_answers(prompts)):
                        arguments = [model_input.encoded.arguments for model_input in inputs]
                        yield InputBatch(inputs, self.encoder.collate(arguments))

    def refuse_long_inputs(self, limit: int) -> None:
        """Raise if any input has more tokens than the `limit`, before any work is done."""
        source = self.source
        if source.has_images:  # A long chat with images is skipped, as it cannot be truncated.
            return
        for position, row in zip(
            source.positions, source.table.rows_at(source.positions), strict=True
        ):
            with suppress(_Unusable):
                # A token takes at least a byte, so only long rows need encoding. Half of the limit
                # is left for a chat's markers.
                size = len((repr(row) + (source.template or "")).encode(errors="replace"))
                if size > limit // 2:
                    self._encode_row(position, row)

    def _rows_by_batch(self) -> Iterator[tuple[int, Iterator[tuple[int, Row]]]]:
        """Each batch's number, and its `batch_size` rows with their positions."""

        def batch_number(counted_row: tuple[int, tuple[int, Row]]) -> int:
            count, _ = counted_row
            return count // self.batch_size

        for number, counted_rows in groupby(enumerate(self.source.rows()), batch_number):
            yield number, (row for _, row in counted_rows)

    def _in_sized_batches(self, inputs: Iterable[Input]) -> Iterator[list[Input]]:
        return sized_batches(
            inputs,
            self.batch_size if self.encoder.can_pad else 1,
            lambda model_input: token_count(model_input.encoded.arguments),
        )

    def _with_generated_answers(self, inputs: Sequence[Input]) -> list[Input]:
        completed = self.encoder.completed([prompt.encoded for prompt in inputs])
        return [
            prompt._replace(encoded=with_answer)
            for prompt, with_answer in zip(inputs, completed, strict=True)
        ]

    def _encode_row(self, position: int, row: Row) -> tuple[Any, Label | None, list[Encoded]]:
        """A row's content, its label and its encoding."""
        content = None
        try:
            label = None if self.label_of is None else self.label_of(row)
            content = self.source.content(row)
            # A finished text is encoded again, since its tokens show its copies. Images are not.
            needs_encoding = position not in self.done or not images_in(content)
            pieces = self.encoder.pieces(content) if needs_encoding else []
            return content, label, pieces
        except TooLongError as error:
            raise TooLongError(f"Input {position} {error}") from None
        except CurvgraphError as reason:
            name = self.source.name(row, content)
            raise _Unusable({"input": position, "name": name, "reason": str(reason)}) from None

    def _usable_inputs(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Input]:
        """The usable inputs that are not yet done. Each row is counted, or recorded as skipped."""
        source = self.source
        for position, row in rows:
            try:
                content, label, pieces = self._encode_row(position, row)
            except _Unusable as unusable:
                self.skipped.append(unusable.args[0])
                continue
            name = source.name(row, content)
            digest = checksum(content)
            order = self.count(position, digest)
            remarks = {image.info[REMARK] for image in images_in(content) if REMARK in image.info}
            cells = [row.get(column) for column in source.form.columns] if source.template else []
            self.relations.add_content(position, content, cells, pieces)
            if position in self.done:
                continue
            for piece in pieces:
                encoded = piece.with_remarks(*sorted(remarks))
                yield Input(
                    position, name, encoded.truncated, digest, order, content, row, label, encoded
                )


@dataclass
class FirstReading:
    """What is learnt by reading all inputs once, before the work begins.

    It lets a run divide only usable inputs between its stages.
    """

    loader: Loader
    checksum: str = ""  # of the inputs and their labels
    truncated: int = 0
    remarks: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, loader: Loader, label_of: Callable[[Row], object] | None) -> Self:
        reading = cls(loader)
        for sample in loader.inputs():
            label = None if label_of is None else label_of(sample.columns)
            reading.checksum = checksum(f"{reading.checksum}{sample.checksum}{label}")
            reading.truncated += sample.truncated
            reading.remarks += sample.encoded.remarks
        return reading


def _batch_key(model_input: Input) -> Any:
    """Inputs share a batch if their tensors can. One with text and images has a batch to itself."""
    arguments = model_input.encoded.arguments
    if "pixel_values" not in arguments:
        return list(arguments)
    if "input_ids" in arguments:
        return model_input.position
    return arguments["pixel_values"].shape


def data_notes(
    truncated: int,
    limit: int | None,
    skipped: Skipped,
    remarks: Iterable[str] = (),
    may_quote: bool = False,
) -> list[Note]:
    """The notes on inputs that were truncated, remarked on or skipped.

    Notes appear on the report's page, so they quote an input only if the run shows examples anyway.
    """
    notes = []
    if truncated:
        text = f"{truncated} of the texts had to be truncated to {limit} tokens."
        notes.append(warning(TRUNCATED, text, count=truncated, limit=limit))
    for remark, count in Counter(remarks).items():
        code = UNKNOWN_TOKENS if remark == UNKNOWN_TOKENS_REMARK else "remark"
        notes.append(warning(code, f"In {count:,} of the inputs, {remark}.", count=count))
    if skipped:
        first = _describe_skip(skipped[0] if may_quote else {**skipped[0], "name": ""})
        text = f"Skipped {len(skipped)} of the inputs, first {first}."
        notes.append(warning(SKIPPED, text, count=len(skipped), first=first))
    return notes


def nothing_usable(skipped: Skipped) -> CurvgraphError:
    example = f" ({_describe_skip(skipped[0])})" if skipped else ""
    return CurvgraphError(f"None of the inputs can be used{example}: check the data.")


def _describe_skip(skip: Mapping[str, Any]) -> str:
    name = skip["name"] or f"input {skip['input']}"
    return f"{name}: {skip['reason']}"
