"""A model as a function from inputs to its predictions and its inner states."""

import inspect
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
from torch import nn

from curvgraph.errors import CurvgraphError
from curvgraph.models.layers import has_attention
from curvgraph.models.loading import CLASSIFIERS, pretrained_part
from curvgraph.models.preprocessing import Arguments
from curvgraph.models.runner import Runner, failing_clearly
from curvgraph.models.task_heads import head_modules, output_layer, predicts_next_token


class Predictor:
    """Gives logits and hidden states. Images come as pixels from 0 to 1, not yet normalised."""

    def __init__(self, model: nn.Module, kind: str, processor: Any) -> None:
        self.model, self.kind = pretrained_part(model), kind
        self._runner = Runner(model, kind)
        config, names = self.model.config, [cls.__name__ for cls in type(self.model).__mro__]
        self.classes: list[str] | None = None
        if (
            any(name.endswith(CLASSIFIERS) for name in names)
            and config.num_labels > 1
            and config.problem_type in (None, "single_label_classification")
        ):
            self.classes = [str(config.id2label[k]) for k in range(config.num_labels)]
        self.is_language_model = kind == "text" and predicts_next_token(self.model)
        self.has_attention = has_attention(self.model)
        self._padding = getattr(processor, "pad_token_id", None) or 0
        normalises = kind == "image" and getattr(processor, "do_normalize", False)
        self._mean, self._std = (
            torch.tensor(np.reshape(value, (-1, 1, 1)))
            for value in ((processor.image_mean, processor.image_std) if normalises else (0.0, 1.0))
        )

    def unnormalised(self, normalised: torch.Tensor) -> torch.Tensor:
        """From the image processor's output back to pixels from 0 to 1."""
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
        config = self.model.config.get_text_config()
        count = len(next(iter(arguments.values())))
        pads_differently = (
            self.kind == "text" and getattr(config, "pad_token_id", 0) != self._padding
        )
        if self.classes and count > 1 and pads_differently:
            # A decoder finds the last token of a text by the pad token that it knows.
            lengths = arguments["attention_mask"].sum(1).tolist()
            alone = (
                {n: v[k : k + 1, :end] for n, v in arguments.items()}
                for k, end in enumerate(lengths)
            )
            return torch.cat([self.logits(one) for one in alone])
        logits: torch.Tensor = self._run(self.model, arguments).logits
        if not logits.isfinite().all():
            raise CurvgraphError(
                "The model's output is not finite: run it in float32, and check its weights and "
                "the options of its attention."
            )
        return logits

    def features(self, arguments: Arguments) -> torch.Tensor:
        """Return the input of the classifier's last linear layer. A distilled DeiT has two."""
        seen = []
        with ExitStack() as hooks:
            for head in head_modules(self.model):
                last = output_layer(self.model, head, len(self.classes or ()))
                if last is not None:
                    hooks.enter_context(
                        last.register_forward_pre_hook(lambda _, x: seen.append(x[0]))
                    )
            self.logits(arguments)
        if not seen:
            raise CurvgraphError(
                f"{type(self.model).__name__} does not end in a linear map: choose other probes."
            )
        return torch.cat([features.flatten(1) for features in seen], 1)

    def states(self, arguments: Arguments) -> list[list[torch.Tensor]]:
        """Return the hidden states, of the encoder if any, as (tokens, channels) for each input."""
        part = self._runner.part
        if self.model.config.is_encoder_decoder and hasattr(part, "get_encoder"):
            part = part.get_encoder()
        output = self._run(part, arguments, output_hidden_states=True)
        states = getattr(output, "hidden_states", None)
        if not states:
            raise CurvgraphError(
                f"{type(part).__name__} gives no hidden states: choose other probes."
            )
        # A convolutional network's tokens are its positions.
        states = [state.flatten(2).mT if state.ndim == 4 else state for state in states]
        if self.kind == "image":
            return [list(state) for state in states]
        lengths = arguments["attention_mask"].sum(1).tolist()
        return [[row[:end] for row, end in zip(state, lengths, strict=True)] for state in states]

    def _run(self, part: Any, arguments: Arguments, **options: Any) -> Any:
        arguments = {name: value.to(self.model.device) for name, value in arguments.items()}
        if (pixels := arguments.get("pixel_values")) is not None:
            mean, std = self._mean.to(pixels.dtype), self._std.to(pixels.dtype)
            normalised = (pixels - mean.to(pixels.device)) / std.to(pixels.device)
            arguments["pixel_values"] = normalised.to(self.model.dtype)
        if "use_cache" in inspect.signature(part.forward).parameters:
            options["use_cache"] = False
        with failing_clearly(self.model):
            return part(**arguments, **options)
