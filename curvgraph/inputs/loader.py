"""The input record, and the one loop that reads, skips, encodes and batches inputs."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any, NamedTuple, Protocol

from curvgraph.errors import CurvgraphError, data_changed
from curvgraph.inputs.labels import label_of
from curvgraph.inputs.sources import Source, checksum
from curvgraph.inputs.table import Row
from curvgraph.parallel import ONE_PROCESS, Processes

Arguments = dict[str, Any]
Skipped = Sequence[Mapping[str, Any]]
_NOTHING: Any = {}


class Input(NamedTuple):
    """One usable input. Its first four fields are its row of inputs.csv."""

    position: int  # in the data
    name: str
    truncated: bool
    checksum: str  # of the content
    order: int  # how many usable inputs this process read before it
    content: Any = None  # a text or an image; a ready batch has none
    columns: Row = _NOTHING  # the user's own, as the data has them
    label: str | None = None
    arguments: Arguments = _NOTHING  # the content as the model reads it, without padding


class InputBatch(NamedTuple):
    inputs: list[Input]
    arguments: Arguments


class Encoder(Protocol):
    """Turns contents into a model's arguments."""

    def pieces(self, content: Any) -> list[tuple[Arguments, bool]]:
        """Each piece's arguments, and whether it was truncated. Raises if there is none."""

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

    def owns(self, batch: int) -> bool:
        return batch % self.processes.count == self.processes.rank

    def count(self, position: int, digest: str) -> int:
        """Count a usable input, and return its `order`."""
        if self.done.get(position, digest) != digest:
            raise data_changed(f"input {position} has changed")
        self.usable += 1
        return self.usable - 1


@dataclass
class Loader(Progress):
    source: Source
    encoder: Encoder
    batch_size: int = 1
    label_column: str | None = None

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
                for _, group in groupby(self._read(row for _, row in rows), _image_size):
                    inputs = list(group)
                    yield InputBatch(inputs, self.encoder.collate([x.arguments for x in inputs]))

    def _read(self, rows: Iterable[tuple[int, Row]]) -> Iterator[Input]:
        source, column = self.source, self.label_column
        for position, row in rows:
            name = source.name(row)
            try:
                label = None if column is None else label_of(source, column, row)
                content = source.content(row)
                pieces = [] if position in self.done else self.encoder.pieces(content)
            except CurvgraphError as reason:
                self.skipped.append({"input": position, "name": name, "reason": str(reason)})
                continue
            order = self.count(position, digest := checksum(content))
            for encoded, truncated in pieces:
                yield Input(position, name, truncated, digest, order, content, row, label, encoded)


def _image_size(own: Input) -> Any:
    """Images of different sizes cannot share a batch."""
    return getattr(own.arguments.get("pixel_values"), "shape", None)


def data_notes(truncated: int, limit: int | None, skipped: Skipped) -> list[str]:
    notes = [f"{truncated} of the texts had to be truncated to {limit} tokens."] * bool(truncated)
    if skipped:
        notes.append(f"Skipped {len(skipped)} of the inputs, first {_describe(skipped[0])}.")
    return notes


def nothing_usable(skipped: Skipped) -> CurvgraphError:
    why = f" ({_describe(skipped[0])})" if skipped else ""
    return CurvgraphError(f"None of the inputs can be used{why}: check the data.")


def _describe(skip: Mapping[str, Any]) -> str:
    return f"{skip['name'] or 'input ' + str(skip['input'])}: {skip['reason']}"
