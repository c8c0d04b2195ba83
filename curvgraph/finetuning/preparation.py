"""From the options of a fine-tuning run to its model and its datasets."""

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
    options: FinetuneOptions
    recorded_options: dict[str, Any]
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
    notes: list[Note]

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


def prepare(options: FinetuneOptions, is_trained: bool = True) -> Prepared:
    """A task that is not trained is only scored, so its held-out data may be its data."""
    if options.lora:
        require_peft()
    setup = Setup(options)
    checkpoint = setup.checkpoint
    # Training must change none of the user's own objects.
    variant = copy.deepcopy(
        setup.variant or (checkpoint.live and variant_in(checkpoint.live)) or None
    )
    if variant is not None and options.from_scratch:
        variant.learned.clear()
    data = read_task_data(setup, is_trained)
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
