"""From the options of a fine-tuning run to its task, its examples and their labels."""

import copy
from dataclasses import dataclass, replace
from typing import Any

import torch

from curvgraph.errors import CurvgraphError
from curvgraph.finetuning.examples import Examples
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.splitting import split, without_copies
from curvgraph.finetuning.tasks import LABEL_KINDS, choose_task
from curvgraph.inputs.cells import quoted_list
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import label_columns, named_label_columns, number_classes
from curvgraph.inputs.loader import Loader, data_notes
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source
from curvgraph.models.encoders import ImageEncoder, make_encoder
from curvgraph.models.loading import Checkpoint
from curvgraph.models.preprocessing import processor_for, processor_for_new_model
from curvgraph.models.task_heads import (
    load_for_task,
    require_language_head,
    trained_classes,
)
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.notes import Note
from curvgraph.runs.setup import Setup

_CLASSES_NAMED = 10
_NEEDS_TEXTS_OR_IMAGES = (
    "finetune needs texts or images, and a model that reads them: for other inputs, use "
    "CurvatureTrainer from Python."
)


@dataclass(frozen=True)
class TaskData:
    """All that is known of a task before any weights are loaded."""

    task: str
    processor: Any
    train: Examples
    held_out: Examples
    classes: list[str] | None
    numbers: dict[str, int]  # each label's class
    notes: list[Note]


def read_task_data(setup: Setup, is_trained: bool = True) -> TaskData:
    checkpoint, options = setup.checkpoint, setup.options
    if options.data is None:  # The built-in samples are too few to train on.
        raise CurvgraphError(_NEEDS_TEXTS_OR_IMAGES)
    source, notes = setup.require_source(_NEEDS_TEXTS_OR_IMAGES), list[Note]()
    trained = None if options.from_scratch else trained_classes(checkpoint)
    labels = _find_labels(source, options, trained, notes)
    task = choose_task(checkpoint, source, labels.kind if labels else None, options.task)
    processor, encoder = _encoding(checkpoint, source, task, options)
    *parts, known = _read(
        Loader(source, encoder, label_of=labels.of if labels else None), labels, setup
    )
    if is_trained and parts[0].loader is not parts[1].loader:
        parts[0], overlap_notes = without_copies(parts[0], parts[1], options.related)
        notes += overlap_notes

    inputs = [own for part in parts for own in part.inputs]
    skipped = [skip for part in parts for skip in part.skipped]
    remarks = (remark for own in inputs for remark in own.encoded.remarks)
    notes += setup.notes
    notes += data_notes(
        sum(entry.truncated for entry in inputs),
        encoder.limit,
        skipped,
        remarks,
        options.examples > 0,
    )
    notes += _describe_related(parts[1])
    classes = None
    numbers: dict[str, int] = {}
    if labels is not None:
        classes, numbers = _number_labels(labels, known, trained)
        _require_known(parts[1], numbers)
        notes += [_describe_labels(labels, classes, classes == trained), *labels.notes()]
    return TaskData(task, processor, parts[0], parts[1], classes, numbers, notes)


def _find_labels(
    source: Source, options: FinetuneOptions, trained: list[str] | None, notes: list[Note]
) -> Labels | None:
    """The labels, unless the model is to learn from the texts or the answers themselves."""
    if options.task is not None and options.task not in LABEL_KINDS:
        return None
    if source.has_answers and options.task is None and options.label_column is None:
        for column in named_label_columns(source, None):
            notes.append(
                Note(
                    "labels-unused",
                    f"The column {column!r} is not used; --label-column would train on it.",
                )
            )
        return None
    columns = label_columns(source, options.label_column)
    kind = LABEL_KINDS.get(options.task or "")
    return Labels.read(source, columns, kind, trained or ()) if columns else None


def _encoding(
    checkpoint: Checkpoint, source: Source, task: str, options: FinetuneOptions
) -> tuple[Any, TextEncoder | ImageEncoder]:
    """The processor, and the encoder of the examples."""
    load = processor_for_new_model if options.from_scratch else processor_for
    form = source.form.name
    processor = copy.deepcopy(load(checkpoint, form, source.has_images, options.processor))
    if task == "masked-lm" and processor.mask_token_id is None:
        raise CurvgraphError(
            "The tokenizer has no mask token: give the model's own with --processor."
        )
    if (
        options.generate
        and options.segment
        and not set(options.segment.split(":")) <= set(source.form.segments)
    ):
        raise CurvgraphError("The data has no answers to steer: give them with --answer-column.")
    with torch.device("meta"):  # The encoder needs only the model's shape.
        outline = load_for_task(checkpoint, task, source.kind, None, from_scratch=True)
    if options.generate:  # Only the profiles generate.
        require_language_head(outline)
    as_given = replace(options, generate=None, stop=None)
    return processor, make_encoder(outline, form, processor, as_given, task not in LABEL_KINDS)


def _number_labels(
    labels: Labels, known: set[str], trained: list[str] | None
) -> tuple[list[str], dict[str, int]]:
    if labels.kind != "number":
        # Columns or vectors of 0 and 1 name every class, also one that no input has.
        is_listed = labels.vector_length or labels.columns[1:]
        return number_classes(labels.classes if is_listed else known, trained)
    return trained if trained and len(trained) == 1 else [labels.columns[0]], {}


def _describe_labels(labels: Labels, classes: list[str], is_own_head: bool) -> Note:
    head = "the model's own head" if is_own_head else "a new head"
    names = quoted_list(classes, _CLASSES_NAMED)
    what = "numbers" if labels.kind == "number" else f"{len(classes)} classes ({names})"
    what += ", of which an input may have several" * (labels.kind == "classes")
    columns = f"column{'s' * (len(labels.columns) > 1)} {quoted_list(labels.columns)}"
    return Note("labels", f"Labels come from the {columns}: {what}, {head}.")


def _read(
    loader: Loader, labels: Labels | None, setup: Setup
) -> tuple[Examples, Examples, set[str]]:
    """The training examples, the held-out ones, and all classes."""
    options = setup.options
    train, source = Examples.read(loader, options.related), loader.source
    if options.eval_data is None and options.eval_split is None:
        return *split(train, options), _classes_of(train)
    data = options.data if options.eval_data is None else options.eval_data
    other = setup.open_data(data, replace(options, split=options.eval_split, limit=None))
    if not isinstance(other, Source):
        raise CurvgraphError(_NEEDS_TEXTS_OR_IMAGES)
    columns = label_columns(other, options.label_column) if labels else ()
    if other.form.name != source.form.name or (labels and not columns):
        raise CurvgraphError(
            f"{other.table.name} is not like the training data: give it the same columns."
        )
    if labels is None:
        return train, Examples.read(Loader(other, loader.encoder), options.related), set()
    theirs = Labels.read(other, columns, labels.kind, labels.classes).spelled_like(labels)
    # The classes are the whole table's, since one that --limit left out may be held out.
    held_out = Examples.read(Loader(other, loader.encoder, label_of=theirs.of), options.related)
    return train, held_out, labels.classes


def _describe_related(held_out: Examples) -> list[Note]:
    positions = sorted({entry.position for entry in held_out.inputs})
    return describe_sources(held_out.sources.loc[positions], "held-out inputs")


def _classes_of(examples: Examples) -> set[str]:
    labels = (own.label for own in examples.inputs if isinstance(own.label, str | tuple))
    return {name for own in labels for name in ([own] if isinstance(own, str) else own)}


def _require_known(held_out: Examples, numbers: dict[str, int]) -> None:
    if unknown := sorted(_classes_of(held_out) - set(numbers)):
        raise CurvgraphError(
            f"{held_out.loader.source.table.name} has the label {unknown[0]!r}, which the training "
            "data lacks: use the same labels in both."
        )
