"""The input record, and the one loop that reads, skips, encodes and batches inputs."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Protocol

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
_NOTHING: Any = {}


class Input(NamedTuple):
    """One usable input."""

    position: int  # in the data
    name: str
    truncated: bool
    checksum: str  # of the content
    order: int  # how many usable inputs this process read before it
    content: Any = None  # a text, a pair, a chat or an image; a ready batch has none
    columns: Row = _NOTHING  # the user's own, as the data has them
    label: Label | None = None
    encoded: Encoded = Encoded()

    @property
    def identity(self) -> tuple[int, str, bool, str]:
        """The start of its row in inputs.csv."""
        return self.position, self.name, self.truncated, self.checksum


class InputBatch(NamedTuple):
    inputs: list[Input]
    arguments: Arguments


class _Unusable(Exception):
    """An input is skipped. The argument is its entry in the record."""


class Encoder(Protocol):
    """Turns contents into a model's arguments."""

    can_pad: bool

    def pieces(self, content: Any) -> list[Encoded]:
        """The content in one piece or several. Raises with the reason if it cannot be used."""

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        """A batch with the model's own answers, if it is to give any."""

    def collate(self, items: Sequence[Arguments]) -> Arguments: ...


@dataclass(kw_only=True)
class Progress:
    """What one process has read so far, and what an earlier start had already done.

    Processes take whole batches in turn. So neither their number nor a resumption changes which
    batch an input is in, and with that the rounding of its maps.
    """

    processes: Processes = ONE_PROCESS
    done: Mapping[int, str] = field(default_factory=dict)  # checksums, from before a resumption
    usable: int = 0
    skipped: list[dict[str, Any]] = field(default_factory=list)
    relations: Relations = field(default_factory=Relations)

    def owns(self, batch: int) -> bool:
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
    source: Source
    encoder: Encoder
    batch_size: int = 1
    label_of: Callable[[Row], Label] | None = None  # raises with the reason if there is none

    def inputs(self) -> Iterator[Input]:
        """Every usable input. Raises at the end if there was none."""
        yield from self._read(self.source.rows())
        if not self.usable:
            raise nothing_usable(self.skipped)

    def batches(self) -> Iterator[InputBatch]:
        """This process's batches, without the inputs that are done."""
        numbered = enumerate(self.source.rows())
        for number, rows in groupby(numbered, lambda entry: entry[0] // self.batch_size):
            if self.owns(number):
                for _, group in groupby(self._read(row for _, row in rows), _batch_key):
                    for prompts in self._sized(group):
                        # Generated answers make the inputs longer.
                        for inputs in self._sized(self._completed(prompts)):
                            arguments = [entry.encoded.arguments for entry in inputs]
                            yield InputBatch(inputs, self.encoder.collate(arguments))

    def refuse_long_inputs(self, limit: int) -> None:
        """Look through the data for an input that is past the `limit`, before any work is done."""
        source = self.source
        if source.has_images:  # Those are skipped, since they cannot be truncated.
            return
        for position, row in zip(
            source.positions, source.table.rows_at(source.positions), strict=True
        ):
            with suppress(_Unusable):
                # A token has at least a byte, and the other half is for a chat's markers.
                size = len((repr(row) + (source.template or "")).encode(errors="replace"))
                if size > limit // 2:
                    self._pieces(position, row)

    def _sized(self, inputs: Iterable[Input]) -> Iterator[list[Input]]:
        return sized_batches(
            inputs,
            self.batch_size if self.encoder.can_pad else 1,
            lambda entry: token_count(entry.encoded.arguments),
        )

    def _completed(self, inputs: Sequence[Input]) -> list[Input]:
        completed = self.encoder.completed([entry.encoded for entry in inputs])
        return [entry._replace(encoded=new) for entry, new in zip(inputs, completed, strict=True)]

    def _pieces(self, position: int, row: Row) -> tuple[Any, Label | None, list[Encoded]]:
        """A row's content, its label and its encoding."""
        content = None
        try:
            label = None if self.label_of is None else self.label_of(row)
            content = self.source.content(row)
            # The tokens of an input that is done still tell its copies. Pixels would not.
            is_needed = position not in self.done or not images_in(content)
            return content, label, self.encoder.pieces(content) if is_needed else []
        except TooLongError as error:
            raise TooLongError(f"Input {position} {error}") from None
        except CurvgraphError as reason:
            name = self.source.name(row, content)
            raise _Unusable({"input": position, "name": name, "reason": str(reason)}) from None

    def _read(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Input]:
        source = self.source
        for position, row in rows:
            try:
                content, label, pieces = self._pieces(position, row)
            except _Unusable as unusable:
                self.skipped.append(unusable.args[0])
                continue
            name, digest = source.name(row, content), checksum(content)
            order = self.count(position, digest)
            guesses = {own.info[REMARK] for own in images_in(content) if REMARK in own.info}
            cells = [row.get(column) for column in source.form.columns]
            self.relations.add_content(position, content, cells if source.template else (), pieces)
            for piece in () if position in self.done else pieces:
                piece = piece.with_remarks(*sorted(guesses))
                yield Input(
                    position, name, piece.truncated, digest, order, content, row, label, piece
                )


def _batch_key(own: Input) -> Any:
    """Inputs share a batch if their tensors can. One with text and images has a batch to itself."""
    arguments = own.encoded.arguments
    if "pixel_values" in arguments:
        return own.position if "input_ids" in arguments else arguments["pixel_values"].shape
    return list(arguments)


def data_notes(
    truncated: int,
    limit: int | None,
    skipped: Skipped,
    remarks: Iterable[str] = (),
    may_quote: bool = False,
) -> list[Note]:
    """Notes reach the page, so they quote an input only if the run shows examples anyway."""
    notes = []
    if truncated:
        text = f"{truncated} of the texts had to be truncated to {limit} tokens."
        notes.append(warning(TRUNCATED, text, count=truncated, limit=limit))
    for remark, count in Counter(remarks).items():
        code = UNKNOWN_TOKENS if remark == UNKNOWN_TOKENS_REMARK else "remark"
        notes.append(warning(code, f"In {count:,} of the inputs, {remark}.", count=count))
    if skipped:
        first = _describe(skipped[0] if may_quote else {**skipped[0], "name": ""})
        text = f"Skipped {len(skipped)} of the inputs, first {first}."
        notes.append(warning(SKIPPED, text, count=len(skipped), first=first))
    return notes


def nothing_usable(skipped: Skipped) -> CurvgraphError:
    why = f" ({_describe(skipped[0])})" if skipped else ""
    return CurvgraphError(f"None of the inputs can be used{why}: check the data.")


def _describe(skip: Mapping[str, Any]) -> str:
    return f"{skip['name'] or 'input ' + str(skip['input'])}: {skip['reason']}"
