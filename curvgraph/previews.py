"""`--dry-run`: the data as each command would give it to its model, without loading weights."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from curvgraph.config import (
    AblationOptions,
    DataOptions,
    FinetuneOptions,
    ProbeOptions,
    ProfileOptions,
)
from curvgraph.inputs.batch_sizes import token_count
from curvgraph.inputs.cells import listed
from curvgraph.inputs.labels import ClassLabels
from curvgraph.inputs.loader import Input, Loader, Skipped, data_notes
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source, open_data
from curvgraph.models.encoders import make_encoder
from curvgraph.models.loading import model_outline, open_checkpoint
from curvgraph.models.predictions import class_names, head_kind
from curvgraph.models.preprocessing import processor_for
from curvgraph.options import takes
from curvgraph.probes.api import find_labels
from curvgraph.profiling.outcomes import Outcomes
from curvgraph.reporting.phrases import counted
from curvgraph.storage.records import ABLATION, FINETUNING, PROBING, PROFILE
from curvgraph.storage.resuming import resumed_options
from curvgraph.training.preparation import read_task_data

_SHOWN_INPUTS, _SHOWN_SKIPS, _SHOWN_CHARACTERS = 3, 10, 400


def _preview_inference(options: ProfileOptions | ProbeOptions | AblationOptions) -> list[str]:
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    source = open_data(options.data, checkpoint.kinds, checkpoint.name, options, streams=False)
    assert isinstance(source, Source)
    model, form = model_outline(checkpoint), source.form.name
    processor = processor_for(checkpoint, form, source.has_images, options.processor)
    encoder = make_encoder(model, form, processor, options)
    loader = Loader(source, encoder)
    label_column, label_notes = _find_labels(loader, model, options)
    counts, shown, remarks, truncated = _go_through(loader.inputs(), loader, label_column)
    return [
        *_describe_source(source),
        f"Labels: {f'in the column {label_column!r}' if label_column else 'none'}",
        f"Inputs: {counts}",
        *_describe_skips(loader.skipped),
        *(
            f"Note: {note}"
            for note in (
                *source.notes(),
                *label_notes,
                *data_notes(truncated, encoder.limit, (), remarks),
                *describe_sources(loader.relations.sources(options.related)),
            )
        ),
        *shown,
    ]


def _find_labels(loader: Loader, model: Any, options: DataOptions) -> tuple[str | None, list[str]]:
    """The column that the command takes its labels from, and notes on them."""
    source, classes = loader.source, class_names(model) if head_kind(model) == "class" else None
    if isinstance(options, ProfileOptions):
        outcomes = Outcomes(source, model, options, None)
        return outcomes.label_column, outcomes.notes
    if isinstance(options, ProbeOptions):
        column, labels, loader.label_of = find_labels(source, classes, options)
        return column, labels.notes() if labels else []
    if classes is None:
        return None, []
    class_labels = ClassLabels(source, options.label_column, "class", classes)
    return ",".join(class_labels.columns) or None, class_labels.notes


def _preview_finetuning(options: FinetuneOptions) -> list[str]:
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    data = read_task_data(checkpoint, options)
    loader, other = data.train.loader, data.held_out.loader
    counts, shown, *_ = _go_through(data.train.inputs, loader, None)
    return [
        *_describe_source(loader.source),
        *_describe_skips(loader.skipped),
        *(
            []
            if other is loader
            else [*_describe_source(other.source), *_describe_skips(other.skipped)]
        ),
        f"Task: {data.task}",
        f"To train on: {counts}",
        f"Held out: {_go_through(data.held_out.inputs, other, None)[0]}",
        *(f"Note: {note}" for note in data.notes),
        *shown,
    ]


def _describe_source(source: Source) -> Iterator[str]:
    table = source.table
    yield f"Data: {table.name}"
    if table.description:
        yield f"Read as: {table.description}"
    if table.text_file is not None:
        with table.text_file.open() as stream:
            is_blank = Counter(map(str.isspace, stream))
        yield f"Lines: {is_blank.total():,}, of which {is_blank[True]:,} blank"
    yield f"Rows: {table.size:,}"
    yield f"Columns: {listed(table.columns)}"
    yield f"Form: {source.form.name}, from {listed(source.form.columns)}"


def _describe_skips(skipped: Skipped) -> Iterator[str]:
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


def _go_through(
    inputs: Iterable[Input], loader: Loader, label_column: str | None
) -> tuple[str, list[str], list[str], int]:
    """The inputs' counts in words, the first ones in full, all remarks, and how many were cut."""
    lengths: Counter[int] = Counter()
    shown, remarks, truncated = list[str](), list[str](), 0
    for entry in inputs:
        if lengths.total() < _SHOWN_INPUTS:
            shown += _describe_input(entry, loader, label_column)
        lengths[len(entry.encoded.segments.names) if entry.encoded.segments else 0] += 1
        remarks += entry.encoded.remarks
        truncated += entry.truncated
    tokens = f", of {min(lengths):,} to {max(lengths):,} tokens" if any(lengths) else ""
    return f"{lengths.total():,}{tokens}", shown, remarks, truncated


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


PREVIEWS: dict[str, Callable[..., list[str]]] = {
    "profile": takes(ProfileOptions, partial(resumed_options, PROFILE))(_preview_inference),
    "probe": takes(ProbeOptions, partial(resumed_options, PROBING))(_preview_inference),
    "ablate": takes(AblationOptions, partial(resumed_options, ABLATION))(_preview_inference),
    "finetune": takes(FinetuneOptions, partial(resumed_options, FINETUNING))(_preview_finetuning),
}
