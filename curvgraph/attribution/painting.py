"""Painting parts of a photo grey, and sparing the vision tower the tiles that stay the same."""

import hashlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import wraps
from typing import Any

import torch
from PIL import Image
from transformers import PreTrainedModel
from transformers.utils.generic import ModelOutput

from curvgraph.attribution.spans import Spans
from curvgraph.contents import Chat, Encoded, Turn, images_in, split_answer
from curvgraph.inputs.loader import Input
from curvgraph.models.chat_templates import ChatTemplate
from curvgraph.models.runtime import temporary_attribute

_GREY = "#808080"


def without_region(sample: Input, spans: Spans, region: int, template: ChatTemplate) -> Encoded:
    images = [image.copy() for image in _photos_of(sample)]
    for patch in spans.rows:
        if patch["region"] == region:
            box = patch["left"], patch["top"], patch["right"], patch["bottom"]
            images[patch["item"]].paste(_GREY, box)
    return _with_photos(sample, images, template)


def with_blank_photos(sample: Input, template: ChatTemplate) -> Encoded:
    images = [Image.new(image.mode, image.size, _GREY) for image in _photos_of(sample)]
    return _with_photos(sample, images, template)


def _photos_of(sample: Input) -> list[Image.Image]:
    prompt, _ = split_answer(sample.content)
    return images_in(prompt)


def _with_photos(sample: Input, images: Sequence[Image.Image], template: ChatTemplate) -> Encoded:
    """The same tokens, with the pixels of other images of the same sizes."""
    chat = Chat((Turn("user", tuple(images), {}),))
    pixels = template.encode(chat, opens_answer=True, limit=0).arguments["pixel_values"]
    return replace(sample.encoded, arguments=sample.encoded.arguments | {"pixel_values": pixels})


@contextmanager
def remembering_tiles(model: Any) -> Iterator[None]:
    """Let the vision tower skip the tiles that it has just seen. A region changes only a few."""
    config = getattr(model.config, "vision_config", None)
    parts = (module for module in model.modules() if isinstance(module, PreTrainedModel))
    tower = next((part for part in parts if part.config is config), None)
    if tower is None:
        yield
        return
    with temporary_attribute(tower, "forward", _tile_by_tile(tower.forward)):
        yield


def _tile_by_tile(forward: Callable[..., Any]) -> Callable[..., Any]:
    outputs: dict[bytes, Any] = {}  # by the tile's hash, with the latest last

    @wraps(forward)
    def remembering(*args: Any, **kwargs: Any) -> Any:
        pixel_values: Any = args[0] if len(args) == 1 else kwargs.get("pixel_values")
        # Some towers take all patches of all images as one sequence.
        if getattr(pixel_values, "ndim", 0) != 4 or "image_sizes" in kwargs:
            return forward(*args, **kwargs)
        kwargs.pop("pixel_values", None)
        by_tile = []
        for k, tile in enumerate(pixel_values):
            of_tile = {
                name: value[k : k + 1] for name, value in kwargs.items() if torch.is_tensor(value)
            }
            contents = (part.cpu().float().numpy().tobytes() for part in (tile, *of_tile.values()))
            key = hashlib.sha256(b"".join(contents)).digest()
            outputs[key] = outputs.pop(key, None) or forward(tile[None], **kwargs | of_tile)
            by_tile.append(outputs[key])
        for key in list(outputs)[: -2 * len(pixel_values)]:
            del outputs[key]
        return _joined(by_tile)

    return remembering


def _joined(parts: Sequence[Any]) -> Any:
    """Join the outputs for single tiles into that of a batch."""
    first = parts[0]
    if isinstance(first, ModelOutput):
        return type(first)(**{name: _joined([part[name] for part in parts]) for name in first})
    if isinstance(first, tuple):
        return tuple(map(_joined, zip(*parts, strict=True)))
    return None if first is None else torch.cat(list(parts))
