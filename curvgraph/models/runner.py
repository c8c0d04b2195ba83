"""Running a forward pass only for its attention maps."""

import inspect
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import nn

from curvgraph.contents import NO_LABEL, Arguments
from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.models.adapters import prompt_tuning_refusal
from curvgraph.models.loading import (
    TOWER_OF_KIND,
    body_of,
    has_decoder,
    is_vision_language,
    pretrained_part,
    takes_a_mask,
)
from curvgraph.models.placement import call_part, running_device
from curvgraph.notes import Note

_DECODER_READS_THE_TEXT = Note(
    "decoder-reads-the-text", "The decoder reads the encoder's text, shifted right by one token."
)
_DECODER_NOT_RUN = Note(
    "decoder-not-run", "The decoder was not run: give batches with decoder_input_ids for it."
)


class StopForwardPass(Exception):
    """Raised from a hook to end a pass whose output nobody needs. `Runner.run` then gives None."""


class Runner:
    """Runs the part of a model that the inputs reach, without its task head unless asked."""

    def __init__(self, model: nn.Module, kind: str) -> None:
        self.outermost = model
        self.model = pretrained_part(model)
        if getattr(getattr(model, "active_peft_config", None), "is_prompt_learning", False):
            raise prompt_tuning_refusal("The model")
        body = body_of(self.model)
        self.part: Any = body
        has_towers = all(hasattr(body, tower) for tower in TOWER_OF_KIND.values())
        if has_towers and kind in TOWER_OF_KIND and not is_vision_language(self.model.config):
            self.part = getattr(body, TOWER_OF_KIND[kind])
        elif kind == "batch" and not _is_plain_wrapper(model, self.model):
            self.part = model  # The user's own module decides what its arguments mean.
        self.notes: set[Note] = set()

    def prepare(self, arguments: Arguments) -> Arguments:
        """Complete the decoder's inputs, and move everything to the model's device."""
        arguments = dict(arguments)
        labels = arguments.pop("labels", None)
        mask = arguments.get("attention_mask")
        if getattr(mask, "ndim", 0) == 2 and not mask.all() and not takes_a_mask(self.model):  # type: ignore[union-attr]
            raise CurvgraphError(
                f"{type(self.model).__name__} takes no attention mask, so it would read padding as "
                "text: give it batches of one input."
            )
        if self._lacks_decoder_inputs(arguments):
            ids = arguments.get("input_ids")
            if isinstance(labels, torch.Tensor) and labels.ndim == 2:
                arguments |= self._teacher_forced(labels.clamp(min=0), labels != NO_LABEL)
            elif ids is not None:
                mask = arguments.get("attention_mask", torch.ones_like(ids))
                arguments |= self._teacher_forced(ids, mask)
                self.notes.add(_DECODER_READS_THE_TEXT)
        return on_model_device(arguments, self.model)

    def run(
        self, arguments: Arguments, with_head: bool = False, with_gradient: bool = False
    ) -> Any:
        part = self.model if with_head else self.part
        if self._lacks_decoder_inputs(arguments) and not hasattr(self.model.config, "num_queries"):
            part = self.model.get_encoder()
            self.notes.add(_DECODER_NOT_RUN)
        arguments = {
            name: value for name, value in arguments.items() if name != "special_tokens_mask"
        }
        accepted = inspect.signature(part.forward).parameters
        for flag in ("use_cache", "output_attentions"):  # Both would keep tensors in memory.
            is_on_in_config = getattr(self.model.config, flag, False)
            if flag in accepted or (is_on_in_config and "kwargs" in accepted):
                arguments[flag] = False
        with (
            explaining_batch_errors(self.model),
            torch.set_grad_enabled(with_gradient),
            suppress(StopForwardPass),
        ):
            return call_part(self.outermost, part, **arguments)

    def _lacks_decoder_inputs(self, arguments: Arguments) -> bool:
        has_inputs = "decoder_input_ids" in arguments or "decoder_inputs_embeds" in arguments
        return not has_inputs and has_decoder(self.model)

    def _teacher_forced(self, ids: torch.Tensor, mask: torch.Tensor) -> Arguments:
        """Make the decoder's inputs from `ids`, shifted right behind a start token."""
        names = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
        candidates = (getattr(self.model.config, name, None) for name in names)
        shifted = ids.roll(1, dims=1)
        shifted[:, 0] = next((start for start in candidates if start is not None), 0)
        return {"decoder_input_ids": shifted, "decoder_attention_mask": mask.long()}


def on_model_device(arguments: Arguments, model: Any) -> Arguments:
    """Move the arguments to the model's device, and cast floating-point ones to its dtype."""
    device = running_device(model)
    return {
        name: value.to(device, model.dtype if value.is_floating_point() else None)
        if isinstance(value, torch.Tensor)
        else value
        for name, value in arguments.items()
    }


def explaining_batch_errors(model: nn.Module) -> AbstractContextManager[None]:
    """Turn the model's failure on a batch into a one-line error."""
    remedy = "check that the inputs suit the model, and lower --batch-size if memory ran out"
    errors = (RuntimeError, ValueError, TypeError, IndexError, AttributeError)
    return reraise_as_user_error(f"{type(model).__name__} failed on a batch", remedy, errors)


def _is_plain_wrapper(model: nn.Module, inner: nn.Module) -> bool:
    return model is inner or type(model).__module__.startswith(("torch.", "peft."))
