"""`--show` and `--extremes`: a second pass over a few inputs, which adds them to the examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from curvgraph.attention.head_outputs import find_heads
from curvgraph.attention.sites import Selection
from curvgraph.columns import HEAD, Head
from curvgraph.errors import CurvgraphError, OptionError, data_changed
from curvgraph.inputs.loader import Input, InputBatch, Loader
from curvgraph.inputs.ready_batches import ReadyLoader
from curvgraph.inputs.sources import ReadyBatches, Source
from curvgraph.parallel import ONE_PROCESS
from curvgraph.profiling.explorer import extreme_samples
from curvgraph.profiling.head_results import HeadResult
from curvgraph.profiling.options import ProfileOptions
from curvgraph.profiling.result import Report
from curvgraph.reporting.examples import place_of

Wanted = dict[int, set[Head] | None]  # the heads to show on each input; None is all
Examples = list[dict[str, Any]]


class Collector:
    """Keeps the examples of a pass, and nothing else."""

    def __init__(self) -> None:
        self.examples: Examples = []

    def add(self, result: HeadResult, turn: int) -> None: ...

    def finish_batch(
        self, inputs: Sequence[Input], details: Sequence[Any], examples: Sequence[Any], facts: Any
    ) -> None:
        self.examples += examples


def require_showable(options: ProfileOptions, source: Source | ReadyBatches) -> None:
    """Refuse before the first pass what the second could not do."""
    if (options.show or options.extremes) and isinstance(options.data, Iterator):
        raise CurvgraphError(
            "show and extremes read the data a second time, which an iterator cannot do: "
            "give a list."
        )
    if isinstance(source, Source) and not source.stream:
        for position in _shown(options):
            if position not in source.positions:
                raise _no_such_input(position)


def extreme_heads(options: ProfileOptions, counts: Mapping[tuple[str, int], int]) -> list[Head]:
    """The heads that `--extremes` names, given the number of heads in each stack and layer."""
    selection = Selection.of(options.layers, options.heads)
    measured = [(*at, head) for at, n in counts.items() for head in selection.heads_of(at[1], n)]
    if options.extremes == "all":
        return measured
    named = find_heads(options.extremes or (), counts)
    for _, layer, head in sorted(set(named) - set(measured)):
        raise OptionError("extremes", f"{layer}.{head}", "name one within --layers and --heads")
    return list(named)


def wanted_examples(options: ProfileOptions, report: Report) -> Wanted:
    """What the options ask for, with the heads that those inputs already show."""
    for position in sorted(set(_shown(options)) - set(report.inputs.input)):
        raise _no_such_input(position)
    named, found = set(extreme_heads(options, report.record.head_counts)), dict[int, set[Head]]()
    if named:
        rows = extreme_samples(report._table("samples"), 1)[["input", *HEAD]]
        for position, stack, layer, head in rows.itertuples(index=False):
            if (stack, layer, head) in named:
                found.setdefault(position, set()).add((stack, layer, head))
    for example in report._examples:
        if example["input"] in found:
            found[example["input"]] |= set(map(place_of, example["heads"]))
    whole: Wanted = dict.fromkeys(_shown(options))
    return whole | {position: own for position, own in found.items() if position not in whole}


def batches_of(
    wanted: Wanted, report: Report, loader: Loader | ReadyLoader, source: Any
) -> Iterator[InputBatch]:
    """Read the wanted inputs again, from a `source` that is at its start."""
    checksums = dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
    if isinstance(source, Source) and not source.stream:
        source = replace(source, positions=sorted(wanted))
    done = {position: own for position, own in checksums.items() if position not in wanted}
    again = replace(loader, source=source, processes=ONE_PROCESS, done=done, usable=0, skipped=[])
    left = set(wanted)
    for batch in again.batches():
        for own in batch.inputs:
            if own.checksum != checksums.get(own.position):
                raise data_changed(f"input {own.position} has changed")
            left.remove(own.position)
        yield batch
        if not left:
            return
    raise data_changed(f"input {min(left)} is gone")


def merged(wanted: Wanted, new: Examples, earlier: Examples) -> Examples:
    """What was asked for comes first, since a page takes the examples in order until it is full."""
    new = sorted(new, key=lambda own: wanted[own["input"]] is not None)
    return [*new, *(own for own in earlier if own["input"] not in wanted)]


def _shown(options: ProfileOptions) -> list[int]:
    return list(options.show or ())  # type: ignore[arg-type]


def _no_such_input(position: int) -> OptionError:
    remedy = "no input of that number is profiled, so choose one from inputs.csv"
    return OptionError("show", position, remedy)
