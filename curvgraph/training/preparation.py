"""From the options of a fine-tuning run to its model, its datasets and the plan that it records."""

import copy
import os
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import torch
import transformers

from curvgraph.config import FinetuneOptions
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.labels import label_column, label_of, number_classes
from curvgraph.inputs.loader import Loader, data_notes
from curvgraph.inputs.sources import Source, checksum, open_data
from curvgraph.models.adapters import add_lora, require_peft
from curvgraph.models.description import fingerprint
from curvgraph.models.loading import Checkpoint, body_of, open_checkpoint
from curvgraph.models.preprocessing import load_processor, make_encoder, processor_for_new_model
from curvgraph.models.task_heads import head_modules, load_for_task, trained_classes
from curvgraph.models.variants.base import Variant
from curvgraph.models.variants.context import variant_in
from curvgraph.models.variants.lookup import choose_variant
from curvgraph.models.variants.saved import CONFIG_KEY
from curvgraph.options import options_of
from curvgraph.storage import records
from curvgraph.storage.records import Record
from curvgraph.training.tasks import Examples, TaskDataset, choose_task

_NOT_RECORDED = ("out", "resume", "overwrite", "progress")


@dataclass(frozen=True)
class Prepared:
    model: Any
    revision: str | None
    checksum: str | None  # of the pretrained weights
    processor: Any
    variant: Variant | None
    task: str
    classes: list[str] | None
    train: TaskDataset
    held_out: TaskDataset
    notes: list[str]


def prepare(options: FinetuneOptions) -> Prepared:
    if options.lora:
        require_peft()
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    variant, notes = choose_variant(checkpoint, options)
    # Training must change none of the user's own objects.
    variant = copy.deepcopy(variant or (checkpoint.live and variant_in(checkpoint.live)) or None)
    if variant is not None and options.from_scratch:
        variant.learned.clear()
    source = _open(options.data, checkpoint, options)
    models_language = options.task is not None and options.task.endswith("-lm")
    labels = None if models_language else label_column(source, options.label_column)
    task = choose_task(checkpoint, source.kind, labels is not None, options.task)

    load = processor_for_new_model if options.from_scratch else load_processor
    processor = copy.deepcopy(load(checkpoint, source.kind, options.processor))
    if task == "masked-lm" and processor.mask_token_id is None:
        raise CurvgraphError(
            "The tokenizer has no mask token: give the model's own with --processor."
        )
    with torch.device("meta"):  # The encoder needs only the model's shape.
        outline = load_for_task(checkpoint, task, None, from_scratch=True)
    encoder = make_encoder(outline, source.kind, processor, options.max_length, splits=not labels)
    *parts, known = _read(Loader(source, encoder, label_column=labels), checkpoint, options)

    truncated = sum(own.truncated for part in parts for own in part.inputs)
    skipped = [skip for part in parts for skip in part.skipped]
    notes += [*source.table.notes, *data_notes(truncated, encoder.limit, skipped)]
    classes = None
    numbers: dict[str, int] = {}
    if labels is not None:
        trained = None if options.from_scratch else trained_classes(checkpoint)
        classes, numbers = number_classes(known, trained)
        _require_known(parts[1], numbers)
        head = "the model's own head" if classes == trained else "a new head"
        notes.append(f"Labels come from the column {labels!r}: {len(classes)} classes, {head}.")

    transformers.set_seed(options.seed)
    model = load_for_task(checkpoint, task, classes, options.from_scratch)
    checksum = None if options.from_scratch else fingerprint(body_of(model), processor)
    vars(model.config).pop(CONFIG_KEY, None)  # It is saved with the variant that it trains with.
    if task == "text-classification":
        _agree_on_padding(model, processor)
    if options.lora:
        model = add_lora(model, options.lora, head_modules(model) if classes else [])
    train, held_out = (TaskDataset(part, task, numbers, options.seed) for part in parts)
    revision = checkpoint.commit()
    return Prepared(
        model, revision, checksum, processor, variant, task, classes, train, held_out, notes
    )


def _open(data: Any, checkpoint: Checkpoint, options: FinetuneOptions) -> Source:
    if checkpoint.kinds and data is not None:
        source = open_data(data, checkpoint.kinds, checkpoint.name, options, streams=False)
        if isinstance(source, Source):
            return source
    raise CurvgraphError(
        "finetune needs texts or images, and a model that reads them: for other inputs, use "
        "CurvatureTrainer from Python."
    )


def _read(
    loader: Loader, checkpoint: Checkpoint, options: FinetuneOptions
) -> tuple[Examples, Examples, set[str]]:
    """The training examples, the held-out ones, and all labels."""
    train, source, labels = Examples.read(loader), loader.source, loader.label_column
    if options.eval_data is None and options.eval_split is None:
        known = {own.label for own in train.inputs if own.label is not None}
        return *train.split(options.eval_share, options.seed), known
    data = options.data if options.eval_data is None else options.eval_data
    other = _open(data, checkpoint, replace(options, split=options.eval_split, limit=None))
    other_labels = labels and label_column(other, options.label_column)
    if other.kind != source.kind or (labels and not other_labels):
        raise CurvgraphError(
            f"{other.table.name} is not like the training data: give it the same columns."
        )
    held_out = Examples.read(Loader(other, loader.encoder, label_column=other_labels))
    return train, held_out, set() if labels is None else _all_labels(source, labels)


def _all_labels(source: Source, column: str) -> set[str]:
    """The labels of the whole table, since a class that --limit left out may be held out."""
    labels = set()
    for row in source.table.rows_at(range(source.table.size)):
        with suppress(CurvgraphError):
            labels.add(label_of(source, column, row))
    return labels


def _require_known(held_out: Examples, numbers: dict[str, int]) -> None:
    if unknown := sorted({str(own.label) for own in held_out.inputs} - set(numbers)):
        raise CurvgraphError(
            f"{held_out.loader.source.table.name} has the label {unknown[0]!r}, which the training "
            "data lacks: use the same labels in both."
        )


def _agree_on_padding(model: Any, tokenizer: Any) -> None:
    """Give the model and the tokenizer one pad token, by which a decoder finds a text's end."""
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = (
            tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
        )
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id


def name_of(given: Any) -> Any:
    """What a record says of a path, or of an object from Python."""
    if given is None or isinstance(given, str | os.PathLike):
        return given and os.fspath(given)
    return getattr(given, "name_or_path", None) or f"a {type(given).__name__}"


def describe_plan(options: FinetuneOptions, prepared: Prepared, arguments: Any) -> dict[str, Any]:
    parts = (prepared.train.examples, prepared.held_out.examples)
    inputs = [own for part in parts for own in part.inputs]
    encoded = 0
    for own in inputs:
        content = own.arguments["input_ids"].tolist() if own.arguments else own.name
        encoded = zlib.crc32(repr((content, own.label)).encode(), encoded)
    return {
        "job": _job(options),
        "model": {"name": name_of(options.model), "checksum": prepared.checksum},
        "task": prepared.task,
        "revision": prepared.revision,
        "classes": prepared.classes,
        "steps": arguments.max_steps,
        "learning_rate": options.rate,
        "data": {
            "train": len(prepared.train),
            "held_out": len(prepared.held_out),
            "checksum": encoded,
            "content": checksum("".join(own.checksum for own in inputs)),
            "processes": arguments.world_size,
        },
        "skipped": [skip for part in parts for skip in part.skipped],
        "notes": prepared.notes,
        "versions": records.library_versions("accelerate"),
    }


def plan_differences(earlier: Record, plan: Record) -> list[str]:
    # Reading the stored options again gives them today's form.
    job = _job(FinetuneOptions(**{k: v for k, v in earlier["job"].items() if k in plan["job"]}))
    found = records.option_differences(job, plan["job"], FinetuneOptions)
    found += records.differences(earlier["data"], plan["data"], ["processes"])
    if not found and records.differences(earlier["data"], plan["data"], earlier["data"]):
        found.append("the data has changed")
    return found or records.weight_differences(earlier, plan)


def _job(options: FinetuneOptions) -> dict[str, Any]:
    job = {name: value for name, value in options_of(options).items() if name not in _NOT_RECORDED}
    if isinstance(variant := options.attention, Variant):
        job |= {"attention": variant.name, "attention_layers": variant.layers}
        job["attention_option"] = options_of(variant)
    job["attention_option"] = {k: str(v) for k, v in (job["attention_option"] or {}).items()}
    job["device"] = str(options.device or "auto")
    return job | {
        k: name_of(job[k]) for k in ("model", "processor", "data", "eval_data", "measures")
    }
