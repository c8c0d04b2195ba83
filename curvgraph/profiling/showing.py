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
from curvgraph.reporting.examples import head_of

Wanted = dict[int, set[Head] | None]  # the heads to show on each input; None means all heads
Examples = list[dict[str, Any]]


class Collector:
    """Keeps the examples of a pass, and nothing else."""

    def __init__(self) -> None:
        self.examples: Examples = []

    def add(self, result: HeadResult, turn: int) -> None: ...

    def add_tokens(self, row: Sequence[Any]) -> None: ...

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
        for position in _inputs_to_show(options):
            if position not in source.positions:
                raise _no_such_input(position)


def extreme_heads(options: ProfileOptions, counts: Mapping[tuple[str, int], int]) -> list[Head]:
    """The heads that `--extremes` names, given the number of heads in each stack and layer."""
    selection = Selection.of(options.layers, options.heads)
    measured = [
        (stack, layer, head)
        for (stack, layer), count in counts.items()
        for head in selection.heads_of(layer, count)
    ]
    if options.extremes == "all":
        return measured
    named = find_heads(options.extremes or (), counts)
    if unmeasured := set(named) - set(measured):
        _, layer, head = min(unmeasured)
        raise OptionError("extremes", f"{layer}.{head}", "name one within --layers and --heads")
    return list(named)


def wanted_examples(options: ProfileOptions, report: Report) -> Wanted:
    """The inputs and heads that the options ask for, with the heads those inputs already show."""
    if absent := set(_inputs_to_show(options)) - set(report.inputs.input):
        raise _no_such_input(min(absent))
    named_heads = set(extreme_heads(options, report.record.head_counts))
    heads_by_input: dict[int, set[Head]] = {}
    if named_heads:
        rows = extreme_samples(report._table("samples"), 1)[["input", *HEAD]]
        for position, stack, layer, head in rows.itertuples(index=False):
            if (stack, layer, head) in named_heads:
                heads_by_input.setdefault(position, set()).add((stack, layer, head))
    for example in report._examples:
        if example["input"] in heads_by_input:
            heads_by_input[example["input"]] |= set(map(head_of, example["heads"]))
    # An input in --show gets all heads, even if it is an extreme too.
    wanted: Wanted = dict.fromkeys(_inputs_to_show(options))
    for position, heads in heads_by_input.items():
        wanted.setdefault(position, heads)
    return wanted


def batches_of(
    wanted: Wanted, report: Report, loader: Loader | ReadyLoader, source: Any
) -> Iterator[InputBatch]:
    """Read the wanted inputs again, from a `source` that is at its start."""
    checksums = dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
    if isinstance(source, Source) and not source.stream:
        source = replace(source, positions=sorted(wanted))
    # The loader passes over the inputs that it takes to be done.
    unwanted = {
        position: checksum for position, checksum in checksums.items() if position not in wanted
    }
    second_loader = replace(
        loader, source=source, processes=ONE_PROCESS, done=unwanted, usable=0, skipped=[]
    )
    unread = set(wanted)
    for batch in second_loader.batches():
        for input_ in batch.inputs:
            if input_.checksum != checksums.get(input_.position):
                raise data_changed(f"input {input_.position} has changed")
            unread.remove(input_.position)
        yield batch
        if not unread:
            return
    raise data_changed(f"input {min(unread)} is gone")


def merged(wanted: Wanted, new: Examples, earlier: Examples) -> Examples:
    """Put the new examples before the earlier ones, since a page takes them until it is full.

    Of the new ones, those that show all heads come first.
    """
    new = sorted(new, key=lambda example: wanted[example["input"]] is not None)
    return [*new, *(example for example in earlier if example["input"] not in wanted)]


def _inputs_to_show(options: ProfileOptions) -> list[int]:
    return list(options.show or ())  # type: ignore[arg-type]


def _no_such_input(position: int) -> OptionError:
    remedy = "no input of that number is profiled, so choose one from inputs.csv"
    return OptionError("show", position, remedy)
