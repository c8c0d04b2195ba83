"""Choosing the encoder that turns a run's contents into its model's arguments."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from PIL import Image

from curvgraph.contents import Arguments, Encoded
from curvgraph.errors import CurvgraphError, first_line
from curvgraph.models.generation import Answerer
from curvgraph.models.preprocessing import is_from_timm
from curvgraph.models.text_encoder import TextEncoder
from curvgraph.options.common import DataOptions


class ImageEncoder:
    """Turns images into a model's arguments, with the same interface as a `TextEncoder`."""

    limit = chosen_limit = None  # Images have no token limit.
    refuses_long_inputs = False
    can_pad = True

    def __init__(self, model: Any, processor: Any) -> None:
        self.processor = processor
        self.grey = getattr(model.config, "num_channels", 3) == 1

    def pieces(self, image: Image.Image) -> list[Encoded]:
        pixels = np.array(image.convert("L"))[..., None] if self.grey else np.array(image)
        # Without the format, an image that is 3 pixels high would be read as channels first.
        arguments = {
            "images": [pixels],
            "input_data_format": "channels_last",
            "do_convert_rgb": False,
        }
        if is_from_timm(self.processor):  # timm's processor takes no options.
            arguments = {"images": [image]}
        try:
            encoded = self.processor(**arguments, return_tensors="pt")
        except (ValueError, TypeError) as error:
            raise CurvgraphError(f"the image processor refused it ({first_line(error)})") from error
        return [Encoded({name: values[0] for name, values in encoded.items()})]

    def completed(self, batch: Sequence[Encoded]) -> Sequence[Encoded]:
        return batch

    def collate(self, inputs: Sequence[Arguments]) -> Arguments:
        return {name: torch.stack([arguments[name] for arguments in inputs]) for name in inputs[0]}


def make_encoder(
    model: Any,
    form: str,
    processor: Any,
    options: DataOptions,
    for_language_loss: bool = False,
    most_tokens: int | None = None,
) -> TextEncoder | ImageEncoder:
    """Make the encoder for contents of this `form`."""
    if form == "image":
        return ImageEncoder(model, processor)
    max_length, segment = options.max_length, options.segment
    encoder: TextEncoder
    if options.generate:
        stops = list(options.stop or ())
        encoder = Answerer(
            model, processor, max_length, segment, options.generate, stops, most_tokens
        )
    else:
        encoder = TextEncoder(model, processor, max_length, segment, for_language_loss, most_tokens)
    encoder.require_form(form)
    return encoder
