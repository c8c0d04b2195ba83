"""`--dry-run`: the data as a command would give it to its model, without loading any weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

from curvgraph.inputs.batch_sizes import token_count
from curvgraph.inputs.cells import quoted_list
from curvgraph.inputs.loader import Input, Loader, Skipped, data_notes
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source
from curvgraph.models.loading import model_outline
from curvgraph.notes import Note
from curvgraph.reporting.phrases import counted
from curvgraph.runs.setup import Setup

_SHOWN_INPUTS, _SHOWN_SKIPS, _SHOWN_CHARACTERS = 3, 10, 400

# Takes the loader and the model without weights. Gives the labels' column, and notes on them.
LabelFinder = Callable[[Loader, Any], tuple[str | None, list[Note]]]


def preview_inputs(setup: Setup, find_labels: LabelFinder) -> list[str]:
    """The lines to print, for a run that reads its data as a profile does."""
    source = setup.require_source("Ready batches are given to the model as they are.")
    model = model_outline(setup.checkpoint)
    encoder = setup.encoder(model)
    loader = Loader(source, encoder)
    label_column, label_notes = find_labels(loader, model)
    survey = survey_inputs(loader.inputs(), loader, label_column)
    notes = [
        *source.notes(),
        *label_notes,
        *data_notes(survey.truncated, encoder.limit, (), survey.remarks),
        *describe_sources(loader.relations.sources(setup.options.related)),
    ]
    return [
        *describe_source(source),
        f"Labels: {f'in the column {label_column!r}' if label_column else 'none'}",
        f"Inputs: {survey.counts}",
        *describe_skips(loader.skipped),
        *(f"Note: {note}" for note in notes),
        *survey.first_inputs,
    ]


def describe_source(source: Source) -> Iterator[str]:
    table = source.table
    yield f"Data: {table.name}"
    if table.description:
        yield f"Read as: {table.description}"
    if table.text_file is not None:
        with table.text_file.open() as stream:
            is_blank = Counter(map(str.isspace, stream))
        yield f"Lines: {is_blank.total():,}, of which {is_blank[True]:,} blank"
    yield f"Rows: {table.size:,}"
    yield f"Columns: {quoted_list(table.columns)}"
    yield f"Form: {source.form.name}, from {quoted_list(source.form.columns)}"


def describe_skips(skipped: Skipped) -> Iterator[str]:
    positions = defaultdict(list)
    for skip in skipped:
        positions[skip["reason"]].append(str(skip["input"]))
    if not skipped:
        yield "Skipped: none"
    for reason, numbers in list(positions.items())[:_SHOWN_SKIPS]:
        which = ", ".join(numbers[:_SHOWN_SKIPS]) + (", ..." if numbers[_SHOWN_SKIPS:] else "")
        yield f"Skipped: {counted(len(numbers), 'input')} ({which}): {reason}"
    if others := sum(map(len, list(positions.values())[_SHOWN_SKIPS:])):
        yield f"Skipped: {others:,} more, for other reasons"


class Survey(NamedTuple):
    counts: str  # of the inputs and their tokens, in words
    first_inputs: list[str]  # lines that show them in full
    remarks: list[str]
    truncated: int


def survey_inputs(
    inputs: Iterable[Input], loader: Loader, label_column: str | None = None
) -> Survey:
    lengths: Counter[int] = Counter()
    shown, remarks, truncated = list[str](), list[str](), 0
    for entry in inputs:
        if lengths.total() < _SHOWN_INPUTS:
            shown += _describe_input(entry, loader, label_column)
        lengths[len(entry.encoded.segments.names) if entry.encoded.segments else 0] += 1
        remarks += entry.encoded.remarks
        truncated += entry.truncated
    tokens = f", of {min(lengths):,} to {max(lengths):,} tokens" if any(lengths) else ""
    return Survey(f"{lengths.total():,}{tokens}", shown, remarks, truncated)


def _describe_input(entry: Input, loader: Loader, label_column: str | None) -> Iterator[str]:
    encoded = entry.encoded
    if not encoded.arguments:  # Fine-tuning does not keep large images.
        [encoded] = loader.encoder.pieces(loader.source.content(entry.columns))
    label = entry.columns.get(label_column or "") if entry.label is None else entry.label
    facts = [f"Input {entry.position}"]
    if encoded.segments:
        facts.append(counted(token_count(encoded.arguments), "token"))
    if encoded.truncated:
        facts.append("truncated")
    if label is not None:
        facts.append(f"label {_shortened(label)}")
    yield f"\n{', '.join(facts)}:"
    if (pixels := encoded.arguments.get("pixel_values")) is not None:
        name = "" if encoded.segments else f"{entry.name!r} as "
        yield f"  {'image':<10}{name}{' × '.join(map(str, pixels.shape))} values"
    for prefix, segments in (("", encoded.segments), ("decoder_", encoded.decoder_segments)):
        if segments is not None:
            if prefix:
                yield "  In the decoder:"
            names = segments.names.copy()
            names[segments["prompt"] & segments["text"]] = "prompt"
            ids = encoded.arguments[f"{prefix}input_ids"].tolist()
            yield from _by_segment(ids, names, loader.encoder.tokenizer)  # type: ignore[attr-defined]


def _by_segment(ids: Sequence[int], names: Iterable[str], tokenizer: Any) -> Iterator[str]:
    for name, pairs in groupby(zip(ids, names, strict=True), itemgetter(1)):
        text = tokenizer.decode([token for token, _ in pairs], clean_up_tokenization_spaces=False)
        yield f"  {name:<10}{_shortened(text)}"


def _shortened(value: Any) -> str:
    """As Python writes it, so that no text can send the terminal a command."""
    text, half = repr(value), _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
