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

_SHOWN_INPUTS = 3
_SHOWN_SKIPS = 10
_SHOWN_CHARACTERS = 400

# It takes the loader and a model without weights, and returns the labels' column and notes on them.
LabelFinder = Callable[[Loader, Any], tuple[str | None, list[Note]]]


def preview_inputs(
    setup: Setup,
    find_labels: LabelFinder,
    most_tokens: Callable[[Any], int | None] = lambda _: None,
) -> list[str]:
    """Return the lines to print, for a run that reads its data as a profile does."""
    source = setup.require_source("Ready batches are given to the model as they are.")
    model = model_outline(setup.checkpoint)
    encoder = setup.encoder(model, most_tokens(model))
    loader = Loader(source, encoder)
    label_column, label_notes = find_labels(loader, model)
    return describe_reading(loader, encoder.limit, label_column, [*source.notes(), *label_notes])


def describe_reading(
    loader: Loader, token_limit: int | None, label_column: str | None, notes: Sequence[Note]
) -> list[str]:
    """Read all of a loader's inputs, and return the lines that describe them."""
    source = loader.source
    survey = survey_inputs(loader.inputs(), loader, label_column)
    notes = [
        *notes,
        *data_notes(survey.truncated, token_limit, (), survey.remarks),
        *describe_sources(loader.relations.sources(source.options.related)),
    ]
    labels = f"in the column {label_column!r}" if label_column else "none"
    return [
        *describe_source(source),
        f"Labels: {labels}",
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
            line_counts = Counter(map(str.isspace, stream))  # Blank lines are counted under True.
        yield f"Lines: {line_counts.total():,}, of which {line_counts[True]:,} blank"
    yield f"Rows: {table.size:,}"
    yield f"Columns: {quoted_list(table.columns)}"
    yield f"Form: {source.form.name}, from {quoted_list(source.form.columns)}"


def describe_skips(skipped: Skipped) -> Iterator[str]:
    """Yield a line for each of the first reasons to skip inputs, and one line for the rest."""
    positions_by_reason = defaultdict(list)
    for skip in skipped:
        positions_by_reason[skip["reason"]].append(str(skip["input"]))
    if not skipped:
        yield "Skipped: none"
    reasons = list(positions_by_reason)
    for reason in reasons[:_SHOWN_SKIPS]:
        positions = positions_by_reason[reason]
        listing = ", ".join(positions[:_SHOWN_SKIPS])
        if len(positions) > _SHOWN_SKIPS:
            listing += ", ..."
        yield f"Skipped: {counted(len(positions), 'input')} ({listing}): {reason}"
    other_count = sum(len(positions_by_reason[reason]) for reason in reasons[_SHOWN_SKIPS:])
    if other_count:
        yield f"Skipped: {other_count:,} more, for other reasons"


class Survey(NamedTuple):
    """What one pass over the encoded inputs shows."""

    counts: str  # how many inputs there are, and of how many tokens, in words
    first_inputs: list[str]  # the lines that show the first inputs in full
    remarks: list[str]
    truncated: int


def survey_inputs(
    inputs: Iterable[Input], loader: Loader, label_column: str | None = None
) -> Survey:
    lengths: Counter[int] = Counter()  # how many inputs have each number of tokens
    first_inputs: list[str] = []
    remarks: list[str] = []
    truncated = 0
    for model_input in inputs:
        if lengths.total() < _SHOWN_INPUTS:
            first_inputs += _describe_input(model_input, loader, label_column)
        encoded = model_input.encoded
        lengths[len(encoded.segments.names) if encoded.segments else 0] += 1
        remarks += encoded.remarks
        truncated += model_input.truncated
    tokens = f", of {min(lengths):,} to {max(lengths):,} tokens" if any(lengths) else ""
    return Survey(f"{lengths.total():,}{tokens}", first_inputs, remarks, truncated)


def _describe_input(model_input: Input, loader: Loader, label_column: str | None) -> Iterator[str]:
    encoded = model_input.encoded
    if not encoded.arguments:  # Fine-tuning does not keep large images.
        [encoded] = loader.encoder.pieces(loader.source.content(model_input.columns))
    label = (
        model_input.columns.get(label_column or "")
        if model_input.label is None
        else model_input.label
    )
    facts = [f"Input {model_input.position}"]
    if encoded.segments:
        facts.append(counted(token_count(encoded.arguments), "token"))
    if encoded.truncated:
        facts.append("truncated")
    if label is not None:
        facts.append(f"label {shortened(label)}")
    yield f"\n{', '.join(facts)}:"
    pixels = encoded.arguments.get("pixel_values")
    if pixels is not None:
        name = "" if encoded.segments else f"{model_input.name!r} as "
        yield f"  {'image':<10}{name}{' × '.join(map(str, pixels.shape))} values"
    for prefix, segments in (("", encoded.segments), ("decoder_", encoded.decoder_segments)):
        if segments is not None:
            if prefix:
                yield "  In the decoder:"
            names = segments.narrowest
            names[segments["prompt"] & (names == "text")] = "prompt"
            ids = encoded.arguments[f"{prefix}input_ids"].tolist()
            yield from _describe_segments(ids, names, loader.encoder.tokenizer)  # type: ignore[attr-defined]


def _describe_segments(ids: Sequence[int], names: Iterable[str], tokenizer: Any) -> Iterator[str]:
    """Yield a line for each stretch of tokens in one segment, with its name and its text."""
    for name, pairs in groupby(zip(ids, names, strict=True), itemgetter(1)):
        text = tokenizer.decode([token for token, _ in pairs], clean_up_tokenization_spaces=False)
        yield f"  {name:<9} {shortened(text)}"


def shortened(value: Any) -> str:
    """Write a value as Python does, so that no text can send the terminal a command.

    A long one loses its middle.
    """
    text = repr(value)
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
