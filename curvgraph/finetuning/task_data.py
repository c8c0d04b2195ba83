"""Reading a fine-tuning run's task, its examples and their labels, as its options ask."""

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
    numbers: dict[str, int]  # the class number of each label
    notes: list[Note]


def read_task_data(setup: Setup, is_trained: bool = True) -> TaskData:
    """Choose the task and read its examples. Without `is_trained`, the two sets may overlap."""
    checkpoint, options = setup.checkpoint, setup.options
    if options.data is None:  # The built-in samples are too few to train on.
        raise CurvgraphError(_NEEDS_TEXTS_OR_IMAGES)
    source = setup.require_source(_NEEDS_TEXTS_OR_IMAGES)
    notes: list[Note] = []
    head_classes = None if options.from_scratch else trained_classes(checkpoint)
    labels = _find_labels(source, options, head_classes, notes)
    task = choose_task(checkpoint, source, labels.kind if labels else None, options.task)
    processor, encoder = _processor_and_encoder(checkpoint, source, task, options)
    loader = Loader(source, encoder, label_of=labels.of if labels else None)
    train, held_out, data_classes = _read_examples(loader, labels, setup)
    if is_trained and train.loader is not held_out.loader:
        train, overlap_notes = without_copies(train, held_out, options.related)
        notes += overlap_notes

    inputs = [*train.inputs, *held_out.inputs]
    skipped = [*train.skipped, *held_out.skipped]
    remarks = (remark for example in inputs for remark in example.encoded.remarks)
    notes += setup.notes
    notes += data_notes(
        sum(example.truncated for example in inputs),
        encoder.limit,
        skipped,
        remarks,
        may_quote=options.examples > 0,
    )
    notes += _describe_related(held_out)
    classes = None
    numbers: dict[str, int] = {}
    if labels is not None:
        classes, numbers = _number_labels(labels, data_classes, head_classes)
        _require_known_labels(held_out, numbers)
        keeps_head = classes == head_classes
        notes += [_describe_labels(labels, classes, keeps_head), *labels.notes()]
    return TaskData(task, processor, train, held_out, classes, numbers, notes)


def _find_labels(
    source: Source, options: FinetuneOptions, head_classes: list[str] | None, notes: list[Note]
) -> Labels | None:
    """Read the labels, unless the model is to learn from the texts or the answers themselves."""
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
    return Labels.read(source, columns, kind, head_classes or ()) if columns else None


def _processor_and_encoder(
    checkpoint: Checkpoint, source: Source, task: str, options: FinetuneOptions
) -> tuple[Any, TextEncoder | ImageEncoder]:
    """Load the processor, and make the encoder of the examples."""
    load_processor = processor_for_new_model if options.from_scratch else processor_for
    form = source.form.name
    processor = copy.deepcopy(
        load_processor(checkpoint, form, source.has_images, options.processor)
    )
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
        weightless_model = load_for_task(checkpoint, task, source.kind, None, from_scratch=True)
    if options.generate:  # Only the profiles generate.
        require_language_head(weightless_model)
    training_options = replace(options, generate=None, stop=None)
    encoder = make_encoder(
        weightless_model,
        form,
        processor,
        training_options,
        for_language_loss=task not in LABEL_KINDS,
    )
    return processor, encoder


def _number_labels(
    labels: Labels, data_classes: set[str], head_classes: list[str] | None
) -> tuple[list[str], dict[str, int]]:
    """Return the names of the head's outputs, and the class number of each label."""
    if labels.kind != "number":
        # Columns or vectors of 0 and 1 name every class, even one that no input has.
        names_every_class = labels.vector_length or len(labels.columns) > 1
        return number_classes(labels.classes if names_every_class else data_classes, head_classes)
    if head_classes and len(head_classes) == 1:
        return head_classes, {}
    return [labels.columns[0]], {}


def _describe_labels(labels: Labels, classes: list[str], keeps_head: bool) -> Note:
    head = "the model's own head" if keeps_head else "a new head"
    names = quoted_list(classes, _CLASSES_NAMED)
    description = "numbers" if labels.kind == "number" else f"{len(classes)} classes ({names})"
    if labels.kind == "classes":
        description += ", of which an input may have several"
    noun = "columns" if len(labels.columns) > 1 else "column"
    columns = quoted_list(labels.columns)
    return Note("labels", f"Labels come from the {noun} {columns}: {description}, {head}.")


def _read_examples(
    loader: Loader, labels: Labels | None, setup: Setup
) -> tuple[Examples, Examples, set[str]]:
    """Return the training examples, the held-out ones, and all classes in the training data."""
    options = setup.options
    train = Examples.read(loader, options.related)
    if options.eval_data is None and options.eval_split is None:
        return *split(train, options), _classes_of(train)
    data = options.data if options.eval_data is None else options.eval_data
    held_out_source = setup.open_data(data, replace(options, split=options.eval_split, limit=None))
    if not isinstance(held_out_source, Source):
        raise CurvgraphError(_NEEDS_TEXTS_OR_IMAGES)
    columns = label_columns(held_out_source, options.label_column) if labels else ()
    if held_out_source.form.name != loader.source.form.name or (labels and not columns):
        raise CurvgraphError(
            f"{held_out_source.table.name} is not like the training data: give it the same columns."
        )
    if labels is None:
        held_out_loader = Loader(held_out_source, loader.encoder)
        return train, Examples.read(held_out_loader, options.related), set()
    held_out_labels = Labels.read(held_out_source, columns, labels.kind, labels.classes)
    held_out_labels = held_out_labels.spelled_like(labels)
    held_out_loader = Loader(held_out_source, loader.encoder, label_of=held_out_labels.of)
    # The classes are the whole table's, since one that --limit left out may be held out.
    return train, Examples.read(held_out_loader, options.related), labels.classes


def _describe_related(held_out: Examples) -> list[Note]:
    positions = sorted({example.position for example in held_out.inputs})
    return describe_sources(held_out.sources.loc[positions], "held-out inputs")


def _classes_of(examples: Examples) -> set[str]:
    classes: set[str] = set()
    for example in examples.inputs:
        if isinstance(example.label, str):
            classes.add(example.label)
        elif isinstance(example.label, tuple):
            classes.update(example.label)
    return classes


def _require_known_labels(held_out: Examples, numbers: dict[str, int]) -> None:
    if unknown := sorted(_classes_of(held_out) - set(numbers)):
        raise CurvgraphError(
            f"{held_out.loader.source.table.name} has the label {unknown[0]!r}, which the training "
            "data lacks: use the same labels in both."
        )
