"""From the options of a fine-tuning run to its model and its datasets."""

import copy
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Any, cast

import torch
import transformers

from curvgraph.config import FinetuneOptions
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.batch_sizes import inputs_that_fit
from curvgraph.inputs.cells import listed
from curvgraph.inputs.label_values import Labels
from curvgraph.inputs.labels import label_columns, named_label_columns, number_classes
from curvgraph.inputs.loader import Input, Loader, data_notes
from curvgraph.inputs.related import describe_sources
from curvgraph.inputs.sources import Source, open_data
from curvgraph.models.adapters import add_lora, require_peft
from curvgraph.models.description import fingerprint
from curvgraph.models.encoders import ImageEncoder, make_encoder
from curvgraph.models.loading import Checkpoint, body_of, open_checkpoint
from curvgraph.models.preprocessing import processor_for, processor_for_new_model
from curvgraph.models.task_heads import (
    head_modules,
    load_for_task,
    require_language_head,
    start_outputs_at,
    trained_classes,
    zero_output_layers,
)
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.models.variants.base import Variant
from curvgraph.models.variants.context import variant_in
from curvgraph.models.variants.lookup import choose_variant
from curvgraph.models.variants.saved import CONFIG_KEY
from curvgraph.training.examples import Examples, TaskDataset
from curvgraph.training.splitting import split, without_copies
from curvgraph.training.tasks import LABEL_KINDS, choose_task

_CLASSES_NAMED = 10


@dataclass(frozen=True)
class Prepared:
    options: FinetuneOptions
    model: Any
    revision: str | None
    checksum: str | None  # of the pretrained weights
    processor: Any
    variant: Variant | None
    task: str
    classes: list[str] | None
    has_new_image_head: bool  # on pretrained weights
    train: TaskDataset
    held_out: TaskDataset
    notes: list[str]

    @property
    def inputs(self) -> list[Input]:
        return [*self.train.examples.inputs, *self.held_out.examples.inputs]

    @property
    def longest(self) -> int:
        """The most tokens that an example has."""
        return max(self.train.examples.longest, self.held_out.examples.longest)

    def inputs_per_pass(self, batch_size: int) -> int:
        """Long inputs pass in smaller batches, which are accumulated to the same step."""
        # A text with images passes alone. Its tensors are not kept.
        if any(entry.encoded.segments and not entry.encoded.arguments for entry in self.inputs):
            return 1
        if not self.train.examples.loader.encoder.can_pad:
            return 1
        most = max(inputs_that_fit(batch_size, self.longest), 1)
        return max(size for size in range(1, most + 1) if batch_size % size == 0)


@dataclass(frozen=True)
class TaskData:
    """All that is known of a task before any weights are loaded."""

    task: str
    processor: Any
    train: Examples
    held_out: Examples
    classes: list[str] | None
    numbers: dict[str, int]  # each label's class
    notes: list[str]


def prepare(options: FinetuneOptions, is_trained: bool = True) -> Prepared:
    """A task that is not trained is only scored, so its held-out data may be its data."""
    if options.lora:
        require_peft()
    checkpoint = open_checkpoint(options.model, options.revision, options.trust_remote_code)
    variant, notes = choose_variant(checkpoint, options)
    # Training must change none of the user's own objects.
    variant = copy.deepcopy(variant or (checkpoint.live and variant_in(checkpoint.live)) or None)
    if variant is not None and options.from_scratch:
        variant.learned.clear()
    data = read_task_data(checkpoint, options, is_trained)
    task, processor, classes = data.task, data.processor, data.classes
    source = data.train.loader.source
    trained = None if options.from_scratch else trained_classes(checkpoint)

    transformers.set_seed(options.seed)
    model = load_for_task(checkpoint, task, source.kind, classes, options.from_scratch)
    checksum = None if options.from_scratch else fingerprint(body_of(model), processor)
    vars(model.config).pop(CONFIG_KEY, None)  # It is saved with the variant that it trains with.
    if classes is not None and source.kind == "text":
        _agree_on_padding(model, getattr(processor, "tokenizer", processor))
    has_new_image_head = source.kind == "image" and not options.from_scratch and classes != trained
    if has_new_image_head:
        zero_output_layers(model, len(classes or ()))
    if task == "regression" and classes != trained:
        start_outputs_at(model, fmean(cast(float, own.label) for own in data.train.inputs))
    revision = checkpoint.commit()
    if options.lora:
        head = head_modules(model) if classes else []
        model = add_lora(model, options.lora, head, revision)
    train, held_out = (
        TaskDataset(
            part,
            task,
            data.numbers,
            len(classes or ()),
            options.segment,
            options.answer_queries == "choosing",
            options.seed,
        )
        for part in (data.train, data.held_out)
    )
    return Prepared(
        options,
        model,
        revision,
        checksum,
        processor,
        variant,
        task,
        classes,
        has_new_image_head,
        train,
        held_out,
        notes + data.notes,
    )


def read_task_data(
    checkpoint: Checkpoint, options: FinetuneOptions, is_trained: bool = True
) -> TaskData:
    notes: list[str] = []
    source = _open(options.data, checkpoint, options)
    trained = None if options.from_scratch else trained_classes(checkpoint)
    labels = _find_labels(source, options, trained, notes)
    task = choose_task(checkpoint, source, labels.kind if labels else None, options.task)
    processor, encoder = _encoding(checkpoint, source, task, options)
    *parts, known = _read(
        Loader(source, encoder, label_of=labels.of if labels else None), labels, checkpoint, options
    )
    if is_trained and parts[0].loader is not parts[1].loader:
        parts[0], overlap_notes = without_copies(parts[0], parts[1], options.related)
        notes += overlap_notes

    inputs = [own for part in parts for own in part.inputs]
    skipped = [skip for part in parts for skip in part.skipped]
    remarks = (remark for own in inputs for remark in own.encoded.remarks)
    notes += source.notes()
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
    source: Source, options: FinetuneOptions, trained: list[str] | None, notes: list[str]
) -> Labels | None:
    """The labels, unless the model is to learn from the texts or the answers themselves."""
    if options.task is not None and options.task not in LABEL_KINDS:
        return None
    if source.has_answers and options.task is None and options.label_column is None:
        for column in named_label_columns(source, None):
            notes.append(f"The column {column!r} is not used; --label-column would train on it.")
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


def _describe_labels(labels: Labels, classes: list[str], is_own_head: bool) -> str:
    head = "the model's own head" if is_own_head else "a new head"
    names = listed(classes, _CLASSES_NAMED)
    what = "numbers" if labels.kind == "number" else f"{len(classes)} classes ({names})"
    what += ", of which an input may have several" * (labels.kind == "classes")
    columns = f"column{'s' * (len(labels.columns) > 1)} {listed(labels.columns)}"
    return f"Labels come from the {columns}: {what}, {head}."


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
    loader: Loader, labels: Labels | None, checkpoint: Checkpoint, options: FinetuneOptions
) -> tuple[Examples, Examples, set[str]]:
    """The training examples, the held-out ones, and all classes."""
    train, source = Examples.read(loader, options.related), loader.source
    if options.eval_data is None and options.eval_split is None:
        return *split(train, options), _classes_of(train)
    data = options.data if options.eval_data is None else options.eval_data
    other = _open(data, checkpoint, replace(options, split=options.eval_split, limit=None))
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


def _describe_related(held_out: Examples) -> list[str]:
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


def _agree_on_padding(model: Any, tokenizer: Any) -> None:
    """Give the model and the tokenizer one pad token, by which a decoder finds a text's end."""
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = (
            tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
        )
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
