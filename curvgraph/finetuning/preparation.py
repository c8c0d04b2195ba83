"""Preparing a fine-tuning run's model and datasets from its options."""

import copy
from dataclasses import dataclass
from statistics import fmean
from typing import Any, cast

import transformers

from curvgraph.attention.variants.base import Variant
from curvgraph.attention.variants.context import variant_in
from curvgraph.attention.variants.saved import CONFIG_KEY
from curvgraph.finetuning.examples import TaskDataset
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.task_data import read_task_data
from curvgraph.inputs.batch_sizes import inputs_that_fit
from curvgraph.inputs.loader import Input
from curvgraph.models.adapters import add_lora, require_peft
from curvgraph.models.loading import body_of
from curvgraph.models.task_heads import (
    head_modules,
    load_for_task,
    start_outputs_at,
    trained_classes,
    zero_output_layers,
)
from curvgraph.notes import Note
from curvgraph.runs.model_description import fingerprint
from curvgraph.runs.setup import Setup


@dataclass(frozen=True)
class Prepared:
    """The model and the datasets of a run, ready for training."""

    options: FinetuneOptions
    recorded_options: dict[str, Any]
    model: Any
    revision: str | None
    checksum: str | None  # of the pretrained weights
    processor: Any
    variant: Variant | None
    task: str
    classes: list[str] | None
    has_new_image_head: bool  # whether a new head sits on a pretrained image model
    train: TaskDataset
    held_out: TaskDataset
    notes: list[Note]

    @property
    def inputs(self) -> list[Input]:
        return [*self.train.examples.inputs, *self.held_out.examples.inputs]

    @property
    def longest(self) -> int:
        """The number of tokens in the longest example."""
        return max(self.train.examples.longest, self.held_out.examples.longest)

    def inputs_per_pass(self, batch_size: int) -> int:
        """Return how many inputs a forward pass takes, which is a divisor of `batch_size`.

        Long inputs pass in smaller batches, whose gradients are accumulated to the same step.
        """
        # A text with images passes alone. It is recognized by its tensors having been dropped.
        if any(
            example.encoded.segments and not example.encoded.arguments for example in self.inputs
        ):
            return 1
        if not self.train.examples.loader.encoder.can_pad:
            return 1
        largest_size = max(inputs_that_fit(batch_size, self.longest), 1)
        return max(size for size in range(1, largest_size + 1) if batch_size % size == 0)


def prepare(options: FinetuneOptions, is_trained: bool = True) -> Prepared:
    """Read the data, and load the model with the head that the task needs.

    Without `is_trained` the task is only scored, so its held-out data may be the same as its data.
    """
    if options.lora:
        require_peft()
    setup = Setup(options)
    checkpoint = setup.checkpoint
    variant = setup.variant
    if variant is None and checkpoint.live:
        variant = variant_in(checkpoint.live)
    variant = copy.deepcopy(variant)  # Training must not change the user's objects.
    if variant is not None and options.from_scratch:
        variant.learned.clear()
    data = read_task_data(setup, is_trained)
    task, processor, classes = data.task, data.processor, data.classes
    source = data.train.loader.source
    head_classes = None if options.from_scratch else trained_classes(checkpoint)

    transformers.set_seed(options.seed)
    model = load_for_task(checkpoint, task, source.kind, classes, options.from_scratch)
    checksum = None if options.from_scratch else fingerprint(body_of(model), processor)
    # The model is saved with the variant that it trains with, not the one that it was loaded with.
    vars(model.config).pop(CONFIG_KEY, None)
    if classes is not None and source.kind == "text":
        _agree_on_padding(model, getattr(processor, "tokenizer", processor))
    has_new_head = classes != head_classes
    has_new_image_head = source.kind == "image" and not options.from_scratch and has_new_head
    if has_new_image_head:
        zero_output_layers(model, len(classes or ()))
    if task == "regression" and has_new_head:
        start_outputs_at(model, fmean(cast(float, example.label) for example in data.train.inputs))
    revision = checkpoint.commit()
    if options.lora:
        head = head_modules(model) if classes else []
        model = add_lora(model, options.lora, head, revision)
    train, held_out = (
        TaskDataset(
            examples=examples,
            task=task,
            numbers=data.numbers,
            class_count=len(classes or ()),
            segment=options.segment,
            with_choosers=options.answer_queries == "choosing",
            seed=options.seed,
        )
        for examples in (data.train, data.held_out)
    )
    return Prepared(
        options=options,
        recorded_options=setup.recorded_options(),
        model=model,
        revision=revision,
        checksum=checksum,
        processor=processor,
        variant=variant,
        task=task,
        classes=classes,
        has_new_image_head=has_new_image_head,
        train=train,
        held_out=held_out,
        notes=data.notes,
    )


def _agree_on_padding(model: Any, tokenizer: Any) -> None:
    """Give the model and the tokenizer one pad token, by which a decoder finds a text's end."""
    if tokenizer.pad_token_id is None:
        tokenizer.pad_token = (
            tokenizer.eos_token or tokenizer.unk_token or tokenizer.convert_ids_to_tokens(0)
        )
    model.config.get_text_config().pad_token_id = tokenizer.pad_token_id
