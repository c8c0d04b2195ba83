"""`--show` and `--extremes`: a second pass over a few inputs, which adds them to the examples."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from curvgraph.attention.selection import Selection, find_heads
from curvgraph.columns import HEAD, Head, Layer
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


def heads_named_by(options: ProfileOptions, name: str, counts: Mapping[Layer, int]) -> set[Head]:
    """The heads that the option `name` names, given the number of heads in each stack and layer."""
    measured = set(Selection.of(options.layers, options.heads).among(counts))
    if getattr(options, name) == "all":
        return measured
    named = set(find_heads(getattr(options, name) or (), counts))
    if unmeasured := named - measured:
        _, layer, head = min(unmeasured)
        raise OptionError(name, f"{layer}.{head}", "name one within --layers and --heads")
    return named


def wanted_examples(options: ProfileOptions, report: Report) -> Wanted:
    """The inputs and heads that the options ask for."""
    if absent := set(_inputs_to_show(options)) - set(report.inputs.input):
        raise _no_such_input(min(absent))
    named_heads = heads_named_by(options, "extremes", report.record.head_counts)
    shown_heads = heads_named_by(options, "show_heads", report.record.head_counts) or None
    heads_by_input: dict[int, set[Head]] = {}
    if named_heads:
        rows = extreme_samples(report._table("samples"), 1)[["input", *HEAD]]
        for position, stack, layer, head in rows.itertuples(index=False):
            if (stack, layer, head) in named_heads:
                heads_by_input.setdefault(position, set()).add((stack, layer, head))
    wanted: Wanted = dict.fromkeys(_inputs_to_show(options), shown_heads)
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
    earlier_by_input = {example["input"]: example for example in earlier}
    for example in new:
        if example["input"] in earlier_by_input:
            _add_earlier_views(example, earlier_by_input.pop(example["input"]))
    new = sorted(new, key=lambda example: wanted[example["input"]] is not None)
    return [*new, *earlier_by_input.values()]


def _add_earlier_views(example: dict[str, Any], earlier: dict[str, Any]) -> None:
    """Give an example the heads that it had before, unless it has as much of them anew."""
    views, layouts = {head_of(view): view for view in example["heads"]}, example["layouts"]
    for view in earlier["heads"]:
        if head_of(view) not in views or view.get("is_solved_whole"):
            layout = earlier["layouts"][view["layout"]]
            if layout not in layouts:
                layouts.append(layout)
            views[head_of(view)] = view | {"layout": layouts.index(layout)}
    example["heads"] = [views[head] for head in sorted(views)]


def _inputs_to_show(options: ProfileOptions) -> list[int]:
    return list(options.show or ())  # type: ignore[arg-type]


def _no_such_input(position: int) -> OptionError:
    remedy = "no input of that number is profiled, so choose one from inputs.csv"
    return OptionError("show", position, remedy)
