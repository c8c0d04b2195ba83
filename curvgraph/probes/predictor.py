"""A model as a function from inputs to its predictions and its inner states."""

import inspect
from contextlib import ExitStack, nullcontext
from typing import Any

import numpy as np
import torch
from torch import nn

from curvgraph.attention.sites import has_attention
from curvgraph.contents import Arguments
from curvgraph.errors import CurvgraphError
from curvgraph.models.loading import pretrained_part
from curvgraph.models.placement import call_part, running_device
from curvgraph.models.predictions import (
    class_names,
    head_kind,
    padded_with_model_token,
    require_finite_output,
)
from curvgraph.models.preprocessing import normalisation
from curvgraph.models.runner import Runner, explaining_batch_errors
from curvgraph.models.task_heads import output_layers, predicts_next_token


class Predictor:
    """Gives logits and hidden states. Images come as pixels from 0 to 1, not yet normalised."""

    def __init__(self, model: nn.Module, kind: str, processor: Any, has_answers: bool) -> None:
        self.model = pretrained_part(model)
        self.kind = kind
        self.runner = Runner(model, kind)
        self.device = running_device(self.model)
        head = head_kind(self.model)
        self.classes = class_names(self.model) if head == "class" else None
        is_scored = has_answers or predicts_next_token(self.model)
        self.is_language_model = kind == "text" and head == "language" and is_scored
        self.has_attention = has_attention(self.model)
        self._mean, self._std = (
            torch.tensor(np.reshape(per_channel, (-1, 1, 1)))
            for per_channel in normalisation(processor if kind == "image" else None)
        )

    def unnormalised(self, normalised: torch.Tensor) -> torch.Tensor:
        """Turn the image processor's output back into pixels from 0 to 1."""
        pixels = normalised.double() * self._std + self._mean
        levels = pixels * 255
        if pixels.min() < -1e-3 or pixels.max() > 1 + 1e-3:
            raise CurvgraphError(
                "The image processor does not scale pixels from 0 to 1 and then normalise them, so "
                "a budget in pixels is not defined: give another with --processor."
            )
        is_whole = (levels - levels.round()).abs().max() < 1e-3
        exact = levels.round() / 255 if is_whole else pixels.clamp(0, 1)
        return exact.to(torch.promote_types(self.model.dtype, torch.float32))

    def logits(self, arguments: Arguments) -> torch.Tensor:
        padding = (
            padded_with_model_token(self.model, arguments)
            if self.classes
            else nullcontext(arguments)
        )
        with padding as padded:
            logits: torch.Tensor = self._run(self.model, padded).logits
        require_finite_output(logits)
        return logits

    def features(self, arguments: Arguments) -> torch.Tensor:
        """Return the input of the classifier's last linear layer. A distilled DeiT has two."""
        layer_inputs: list[torch.Tensor] = []

        def keep_input(_layer: nn.Module, inputs: tuple[Any, ...]) -> None:
            layer_inputs.append(inputs[0])

        with ExitStack() as hooks:
            for layer in output_layers(self.model, len(self.classes or ())):
                hooks.enter_context(layer.register_forward_pre_hook(keep_input))
            self.logits(arguments)
        if not layer_inputs:
            raise CurvgraphError(
                f"{type(self.model).__name__} does not end in a linear map: choose other probes."
            )
        return torch.cat([features.flatten(1) for features in layer_inputs], 1)

    def states(self, arguments: Arguments, of_decoder: bool = False) -> list[list[torch.Tensor]]:
        """Return the hidden states, as (tokens, channels) for each input.

        Those of an encoder-decoder are its encoder's, unless `of_decoder`.
        """
        part = self.runner.part
        prefix = "decoder_" if of_decoder else ""
        if self.model.config.is_encoder_decoder and hasattr(part, "get_encoder") and not of_decoder:
            part = part.get_encoder()
            arguments = {
                name: tensor
                for name, tensor in arguments.items()
                if not name.startswith("decoder_")
            }
        output = self._run(part, arguments, output_hidden_states=True)
        states = getattr(output, f"{prefix}hidden_states", None)
        if not states:
            raise CurvgraphError(
                f"{type(part).__name__} gives no hidden states: choose other probes."
            )
        # A convolutional network's tokens are its positions.
        states = [state.flatten(2).mT if state.ndim == 4 else state for state in states]
        if self.kind == "image":
            return [list(state) for state in states]
        lengths = arguments[f"{prefix}attention_mask"].sum(1).tolist()
        return [[row[:end] for row, end in zip(state, lengths, strict=True)] for state in states]

    def _run(self, part: Any, arguments: Arguments, **options: Any) -> Any:
        """Call a part of the model, with the arguments on its device and the pixels normalised."""
        arguments = {name: tensor.to(self.device) for name, tensor in arguments.items()}
        pixels = arguments.get("pixel_values")
        if pixels is not None:
            mean, std = self._mean.to(pixels.dtype), self._std.to(pixels.dtype)
            normalised = (pixels - mean.to(pixels.device)) / std.to(pixels.device)
            arguments["pixel_values"] = normalised.to(self.model.dtype)
        if "use_cache" in inspect.signature(part.forward).parameters:
            options["use_cache"] = False
        with explaining_batch_errors(self.model):
            return call_part(self.runner.outermost, part, **arguments, **options)
