"""The set-up that is shared by all runs that give data to a model.

The steps come in an order that refuses bad input early: the folder, the model's config, the data,
and only then the weights.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property
from typing import Any

from torch import nn

from curvgraph.attention.sites import find_sites
from curvgraph.attention.variants.base import Variant
from curvgraph.attention.variants.lookup import choose_variant, with_variant
from curvgraph.errors import CurvgraphError
from curvgraph.inputs.sources import ReadyBatches, Source, open_data
from curvgraph.kinds import Kind
from curvgraph.models.encoders import ImageEncoder, make_encoder
from curvgraph.models.loading import load_model, open_checkpoint, pretrained_part
from curvgraph.models.placement import require_unsharded
from curvgraph.models.preprocessing import load_processor, processor_for
from curvgraph.models.runtime import device_of_this_rank, evaluating, torch_threads
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.notes import Note
from curvgraph.options.common import DataOptions
from curvgraph.options.declaring import options_of, run_user_file
from curvgraph.options.recording import recorded_options
from curvgraph.parallel import Processes, process_group, thread_count
from curvgraph.runs.folder import RunFolder, open_run
from curvgraph.runs.model_description import describe_model
from curvgraph.runs.model_records import DataRecord
from curvgraph.runs.records import library_versions, now


@contextmanager
def open_model_run(kind: Kind, options: Any, distributed: bool = False) -> Iterator[RunFolder]:
    """Join the other processes, limit the threads, and lock and check the run's folder."""
    if measures_file := getattr(options, "measures", None):
        run_user_file(measures_file)
    with (
        process_group(distributed) as processes,
        open_run(kind, options, processes) as run,
        torch_threads(thread_count(options.threads, distributed)),
    ):
        yield run


class Setup:
    """A run's checkpoint, attention variant, data, processor, model and encoder.

    Making one opens the checkpoint and the data. The weights are loaded inside `loaded_model`.
    """

    def __init__(self, options: Any, *, may_stream: bool = False) -> None:
        """Unless the data `may_stream`, an iterator is kept in memory, to be read again."""
        self.options = options
        self._may_stream = may_stream
        self.checkpoint = open_checkpoint(
            options.model, options.revision, options.trust_remote_code, options.attn_implementation
        )
        self.variant, self._variant_notes = choose_variant(self.checkpoint, options)
        self.data = self.open_data(options.data, options)

    def open_data(self, data: Any, options: DataOptions) -> Source | ReadyBatches:
        return open_data(
            data, self.checkpoint.kinds, self.checkpoint.name, options, self._may_stream
        )

    def require_source(self, refusal: str) -> Source:
        """Return the data, for a run that cannot use ready batches. `refusal` says why not."""
        if not isinstance(self.data, Source):
            raise CurvgraphError(refusal)
        return self.data

    @property
    def notes(self) -> list[Note]:
        return [*self.data.notes(), *self._variant_notes]

    @cached_property
    def processor(self) -> Any:
        """The tokenizer or image processor. Ready batches need one only to name their tokens."""
        checkpoint = self.checkpoint
        user_processor = self.options.processor
        if isinstance(self.data, Source):
            return processor_for(
                checkpoint, self.data.form.name, self.data.has_images, user_processor
            )
        if user_processor is not None and "text" in checkpoint.kinds:
            return load_processor(checkpoint, "text", user_processor)
        if checkpoint.kinds != ("image",):
            with suppress(CurvgraphError):
                return load_processor(checkpoint, "text", user_processor)
        return None

    @contextmanager
    def loaded_model(
        self, processes: Processes, *, needs_attention: bool = True, needs_head: bool = False
    ) -> Iterator[nn.Module]:
        """Yield the model with its variant, in eval mode. A live model is restored afterwards."""
        device = self.options.device
        if processes.count > 1 and self.checkpoint.live is None:
            device = device_of_this_rank(device)
        options = self.options
        model = load_model(self.checkpoint, device, options.dtype, needs_head, options.device_map)
        if needs_attention:
            find_sites(model)
        require_unsharded(model, processes.count)
        with with_variant(model, self.variant), evaluating(model):
            yield model

    def encoder(
        self, model: nn.Module, most_tokens: int | None = None
    ) -> TextEncoder | ImageEncoder:
        assert isinstance(self.data, Source)
        return make_encoder(
            pretrained_part(model),
            self.data.form.name,
            self.processor,
            self.options,
            most_tokens=most_tokens,
        )

    def recorded_options(self, **as_applied: Any) -> dict[str, Any]:
        """Return the options for the record, which are all that are not marked otherwise.

        `as_applied` has the final values of the options that the run has adjusted.
        """
        variant = self.options.attention
        if isinstance(variant, Variant):  # A record names it as the command line would.
            as_applied |= {
                "attention": variant.name,
                "attention_option": options_of(variant),
                "attention_layers": variant.layers,
            }
        return recorded_options(replace(self.options, **as_applied))

    def plan_fields(
        self, model: nn.Module, encoder: TextEncoder | ImageEncoder | None, **as_applied: Any
    ) -> dict[str, Any]:
        """Return the fields of a `ModelRunPlan`. Each kind of run adds more, or replaces some."""
        max_length = None if encoder is None else encoder.chosen_limit
        return self.recorded_options(max_length=max_length, **as_applied) | {
            "created": now(),
            "model": describe_model(self.checkpoint, model, self.processor),
            "data": DataRecord(**self.data.describe()),
            "token_limit": None if encoder is None else encoder.limit,
            "notes": self.notes,
            "versions": library_versions(),
        }
