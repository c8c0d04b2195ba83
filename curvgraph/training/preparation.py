"""From a job to a model and its datasets, before anything is written."""

from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.labels import label_column, label_of, number_classes
from curvgraph.inputs.paths import DataOptions
from curvgraph.inputs.sources import Source, open_data, skip_note
from curvgraph.models.adapters import add_lora
from curvgraph.models.encoding import make_encoder
from curvgraph.models.heads import head_modules, load_for_task, trained_classes
from curvgraph.models.loading import Checkpoint, open_checkpoint
from curvgraph.models.processors import load_processor, processor_for_new_model
from curvgraph.models.variants.choosing import Request, choose_variant
from curvgraph.models.variants.storing import CONFIG_KEY
from curvgraph.models.variants.variant import Variant
from curvgraph.training.examples import Examples, TaskDataset, read_examples
from curvgraph.training.job import Job
from curvgraph.training.tasks import choose_task


@dataclass(frozen=True)
class Prepared:
    checkpoint: Checkpoint
    task: str
    model: Any
    processor: Any
    train: TaskDataset
    held_out: TaskDataset
    classes: list[str] | None
    notes: list[str]
    variant: Variant | None


def prepare(job: Job) -> Prepared:
    checkpoint = open_checkpoint(job.model, job.revision, job.trust_remote_code)
    request = Request(job.attention, job.attention_option, job.attention_layers)
    variant, variant_notes = choose_variant(checkpoint, request)
    if variant is not None and job.from_scratch:
        variant.learned.clear()
    options = DataOptions(
        job.text_column, job.split, job.subset, job.limit, job.seed, job.label_column
    )
    source = _open(job.data, checkpoint, options)
    models_language = job.task is not None and job.task.endswith("-lm")
    labels = None if models_language else label_column(source, job.label_column)
    task = choose_task(checkpoint, source.kind, labels is not None, job.task)

    load = processor_for_new_model if job.from_scratch else load_processor
    processor = load(checkpoint, source.kind, job.processor)
    if task == "masked-lm" and processor.mask_token_id is None:
        raise CurvgraphError(
            "The tokenizer has no mask token: give the model's own with --processor."
        )
    with torch.device("meta"):  # The encoder needs only the model's shape.
        outline = load_for_task(checkpoint, task, None, from_scratch=True)
    encoder = make_encoder(outline, source.kind, processor, job.max_length)

    train = read_examples(source, labels, encoder)
    if job.eval_data is None and job.eval_split is None:
        train, held_out = train.split(job.eval_share, job.seed)
        known = {item.label for item in (*train.items, *held_out.items) if item.label is not None}
    else:
        options = replace(options, split=job.eval_split, limit=None)
        other = _open(job.eval_data or job.data, checkpoint, options)
        other_labels = labels and label_column(other, job.label_column)
        if other.kind != source.kind or (labels and not other_labels):
            raise CurvgraphError(
                f"{other.table.name} is not like the training data: give it the same columns."
            )
        held_out = read_examples(other, other_labels, encoder)
        known = set() if labels is None else _all_labels(source, labels)

    notes = [*variant_notes, *source.table.notes, *_data_notes(train, held_out)]
    classes = None
    numbers: dict[str, int] = {}
    if labels is not None:
        trained = None if job.from_scratch else trained_classes(checkpoint.config)
        classes, numbers = number_classes(known, trained)
        _require_known(held_out, numbers)
        head = "the model's own head" if classes == trained else "a new head"
        notes.append(f"Labels come from the column {labels!r}: {len(classes)} classes, {head}.")

    transformers.set_seed(job.seed)
    model = load_for_task(checkpoint, task, classes, job.from_scratch)
    vars(model.config).pop(
        CONFIG_KEY, None
    )  # It is saved with the variant that it now trains with.
    if task == "text-classification":
        _agree_on_padding(model, processor)
    if job.lora:
        model = add_lora(model, job.lora, head_modules(model) if classes else [])
    datasets = (TaskDataset(part, task, encoder, numbers, job.seed) for part in (train, held_out))
    return Prepared(
        checkpoint, task, model, processor, next(datasets), next(datasets), classes, notes, variant
    )


def _open(data: str, checkpoint: Checkpoint, options: DataOptions) -> Source:
    if not checkpoint.kinds:
        raise CurvgraphError(
            f"{checkpoint.name} reads neither text nor images: use CurvatureTrainer from Python."
        )
    source = open_data(Path(data), checkpoint.kinds, checkpoint.name, options)
    assert isinstance(source, Source)
    return source


def _all_labels(source: Source, column: str) -> set[str]:
    """Of the whole table: a class that --limit left out may still be held out."""
    labels = set()
    for row in source.table.rows_at(range(source.table.size)):
        with suppress(CurvgraphError):
            labels.add(label_of(source, column, row))
    return labels


def _require_known(held_out: Examples, numbers: dict[str, int]) -> None:
    if unknown := sorted({str(item.label) for item in held_out.items} - set(numbers)):
        raise CurvgraphError(
            f"{held_out.source.table.name} has the label {unknown[0]!r}, which the training data "
            "lacks: use the same labels in both."
        )


def _agree_on_padding(model: Any, tokenizer: Any) -> None:
    """A decoder classifies from its last token that is not padding, and GPT-2 has no pad token."""
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = (
            tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
        )
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id


def _data_notes(*parts: Examples) -> list[str]:
    notes = []
    if skipped := [skip for part in parts for skip in part.skipped]:
        notes.append(skip_note(skipped))
    if truncated := sum(item.truncated for part in parts for item in part.items):
        notes.append(f"{truncated} of the texts had to be truncated: see --max-length.")
    return notes
