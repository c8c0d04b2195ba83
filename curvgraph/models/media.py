"""Which input of a batch each image, video or sound belongs to.

A language model that reads them gets them in one list for the whole batch. Only the placeholder
tokens of each text tell how that list divides.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from curvgraph.contents import Arguments
from curvgraph.errors import CurvgraphError


class _Medium(NamedTuple):
    argument: str
    token: str  # the config's name for its placeholder
    companions: str  # a pattern for the arguments that go with it


_IMAGES = _Medium(
    "pixel_values",
    "image_token_id",
    r"pixel_(values|attention_mask)|image_.*|aspect_ratio_.*|spatial_shapes",
)
_VIDEOS = _Medium("pixel_values_videos", "video_token_id", r".*_videos|video_.*|second_per_grid_ts")
_SOUNDS = _Medium("input_features", "audio_token_id", r"input_features.*|feature_attention_mask")
_MEDIA = _IMAGES, _VIDEOS, _SOUNDS


def reads_media(config: Any) -> bool:
    """Whether this is a language model with placeholder tokens."""
    return any(getattr(config, medium.token, None) is not None for medium in _MEDIA)


def each_input(config: Any, arguments: Arguments) -> Iterator[Arguments]:
    """The batch, or each of its inputs alone with its own media if it has any."""
    media = [own for own in _MEDIA if _has(config, arguments, own)]
    if not media or (size := len(arguments["input_ids"])) == 1:
        yield arguments
        return
    inputs = [
        {
            name: value[row : row + 1] if _is_listed(value, size) else value
            for name, value in arguments.items()
            if not any(re.fullmatch(medium.companions, name) for medium in media)
        }
        for row in range(size)
    ]
    for medium in media:
        counts = _entries_per_input(config, arguments, medium)
        is_shown = _placeholders(config, arguments, medium).any(1)
        for name, value in arguments.items():
            if value is not None and re.fullmatch(medium.companions, name):
                parts = _divided(name, value, counts, arguments, medium)
                for row in np.flatnonzero(is_shown):
                    inputs[row][name] = parts[row]
    yield from inputs


def inputs_of_maps(
    config: Any, arguments: Mapping[str, Any], stack: str, token_mask: torch.Tensor
) -> np.ndarray | None:
    """The input that each of a layer's maps belongs to. None if they are not maps of media.

    `token_mask` has the shape (maps, n), and is false for padding.
    """
    rows, n = token_mask.shape
    kinds = (_IMAGES, _VIDEOS) if stack == "vision" else (_SOUNDS,)
    medium = next((own for own in kinds if _has(config, arguments, own)), None)
    if medium is None or (medium is _SOUNDS and n == arguments["input_ids"].shape[1]):
        return None
    entries, counts = arguments[medium.argument], _entries_per_input(config, arguments, medium)
    owners = np.repeat(np.arange(len(counts)), counts)
    if len(counts) == 1:
        return np.zeros(rows, int)
    if entries.ndim == 2:  # An entry is a patch, and a map is an image or a window of patches.
        sizes = token_mask.sum(1).cpu().numpy()
        if sizes.sum() == len(entries):
            first, last = owners[sizes.cumsum() - sizes], owners[sizes.cumsum() - 1]
            if (first == last).all():
                return np.asarray(first)
    elif entries.ndim == 5 and rows < len(entries) * entries.shape[1]:  # Blank tiles are dropped.
        tiles = entries.flatten(2).any(-1).sum(1).cpu().numpy()
        tiles[0] += not tiles.any()  # SmolVLM runs one all the same.
        if tiles.sum() == rows:
            return np.repeat(owners, tiles)
    elif rows % len(entries) == 0:
        return np.repeat(owners, rows // len(entries))
    raise _undivided(medium)


def _has(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> bool:
    given = (arguments.get(name) for name in ("input_ids", medium.argument))
    has_token = getattr(config, medium.token, None) is not None
    return has_token and all(isinstance(own, torch.Tensor) and own.ndim > 1 for own in given)


def _placeholders(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> np.ndarray:
    return np.asarray((arguments["input_ids"] == getattr(config, medium.token)).cpu().numpy())


def _entries_per_input(config: Any, arguments: Mapping[str, Any], medium: _Medium) -> np.ndarray:
    """How many entries along the first axis of the medium's tensor each input has."""
    entries, marks = arguments[medium.argument], _placeholders(config, arguments, medium)
    tokens, has_sizes = marks.sum(1), arguments.get("image_sizes") is not None
    if len(marks) == 1:
        return np.array([len(entries)])
    is_padded = medium is _IMAGES and entries.ndim > 4 and not has_sizes  # to a row an input
    if len(entries) == len(marks) and (is_padded or tokens.all()):
        return np.ones(len(marks), int)
    if medium is _SOUNDS or (medium is _IMAGES and has_sizes):  # Each has its own length.
        counts = (np.diff(marks.astype(int), prepend=0) > 0).sum(1)
    else:
        counts = tokens * len(entries) // max(tokens.sum(), 1)
    if counts.sum() != len(entries):
        raise _undivided(medium)
    return np.asarray(counts)


def _divided(
    name: str, value: Any, counts: np.ndarray, arguments: Arguments, medium: _Medium
) -> list[Any]:
    """Each input's part of one of the medium's arguments."""
    ends, entries = counts.cumsum(), arguments[medium.argument]
    if entries.ndim == 2 and name != medium.argument:  # Its grids tell the patches of each image.
        grids = arguments.get("image_grid_thw" if medium is _IMAGES else "video_grid_thw")
        if grids is None:
            raise _undivided(medium)
        ends = np.searchsorted(grids.prod(-1).cumsum(0).tolist(), ends, side="right")
    if len(value) != ends[-1]:
        raise _undivided(medium)
    return [value[start:end] for start, end in zip([0, *ends[:-1]], ends, strict=True)]


def _is_listed(value: Any, size: int) -> bool:
    return isinstance(value, torch.Tensor) and value.shape[:1] == (size,)


def _undivided(medium: _Medium) -> CurvgraphError:
    return CurvgraphError(
        f"It cannot be told which input of the batch each part of {medium.argument} belongs to: "
        "use a batch size of 1."
    )
