"""Which part of a photo each image token of a vision-language model stands for.

Processors crop, pad and tile a photo in many ways. To see what one does, it is given a picture of
the same size whose colours are its own coordinates.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from curvgraph.contents import Arguments, Chat, Encoded, Turn
from curvgraph.errors import CurvgraphError
from curvgraph.models.chat_templates import ChatTemplate
from curvgraph.models.preprocessing import seen_picture

# Red grows to the right and green downwards. This blue tells the picture from any padding.
_BLUE = 60
_WHOLE_PHOTO = np.array([0.0, 0.0, 1.0, 1.0])
# A patch belongs to the finest grid if its area is less than this many times the median.
_SAME_AREA = 1.2
_SIZES_REMEMBERED = 16


class Patches(NamedTuple):
    """The tokens of one image. A box is (left, top, right, bottom), in shares of the photo."""

    tokens: np.ndarray  # their positions in the input
    boxes: np.ndarray  # (tokens, 4): NaN for a token that shows nothing, such as a line break
    # (tokens, 2): each one's row and column, with the tiles put together. They are -1 for padding,
    # and for the small copy of the whole photo that a model reads beside its tiles.
    places: np.ndarray


class PatchFinder:
    def __init__(self, config: Any, processor: Any) -> None:
        self._config = config
        self._processor = processor
        self._boxes_for_size = lru_cache(_SIZES_REMEMBERED)(self._find_boxes)

    def patches(self, encoded: Encoded, images: Sequence[Image.Image]) -> list[Patches]:
        """Locate the tokens of each of an input's images. Raises if they form no grid."""
        tokens = self._image_tokens(encoded)
        boxes_by_image = [self._boxes_for_size(image.size) for image in images]
        ends = np.cumsum([len(boxes) for boxes in boxes_by_image])
        if ends[-1] != len(tokens):
            raise _no_grid(self._config)
        return [
            Patches(tokens[end - len(boxes) : end], boxes, _places_in_finest_grid(boxes))
            for end, boxes in zip(ends, boxes_by_image, strict=True)
        ]

    def require_grid(self) -> None:
        """Raise if the tokens of an ordinary photo form no grid."""
        self._boxes_for_size((640, 480))

    def _image_tokens(self, encoded: Encoded) -> np.ndarray:
        image_token = getattr(self._config, "image_token_id", -1)
        return np.flatnonzero(encoded.arguments["input_ids"].numpy() == image_token)

    def _find_boxes(self, size: tuple[int, int]) -> np.ndarray:
        chat = Chat((Turn("user", (coordinate_picture(size),), {}),))
        template = ChatTemplate(self._processor, self._config.model_type)
        encoded = template.encode(chat, opens_answer=True, limit=0)
        count = len(self._image_tokens(encoded))
        return token_boxes(self._config, self._processor, encoded.arguments, count)


def coordinate_picture(size: tuple[int, int]) -> Image.Image:
    width, height = size
    colours = np.full((height, width, 3), _BLUE, np.uint8)
    colours[..., 0] = np.rint(255 * (np.arange(width) + 0.5) / width)
    colours[..., 1] = np.rint(255 * (np.arange(height) + 0.5) / height)[:, None]
    return Image.fromarray(colours)


def token_boxes(config: Any, processor: Any, arguments: Arguments, count: int) -> np.ndarray:
    """Find the boxes of `count` tokens, from what the processor made of a `coordinate_picture`."""
    pixels = arguments["pixel_values"]
    if "image_grid_thw" in arguments:  # Qwen-VL resizes the whole photo to a grid.
        _, height, width = arguments["image_grid_thw"][0].tolist()
        return _cells(_WHOLE_PHOTO, *_grid_shape(config, count, width / height))
    has_resampler = hasattr(config, "perceiver_config") or hasattr(config, "qformer_config")
    if has_resampler or pixels.ndim < 4:
        raise _no_grid(config)
    tiles = [_tile_box(tile, processor) for tile in pixels.flatten(0, -4)]
    if "image_sizes" in arguments and pixels.ndim == 5:
        height, width = arguments["image_sizes"][0].tolist()
        return _boxes_with_line_breaks(config, tiles[0], count, width / height)
    height, width = pixels.shape[-2:]
    grid = _grid_shape(config, count / len(tiles), width / height)
    return np.concatenate([_cells(tile, *grid) for tile in tiles])


def _tile_box(pixels: Any, processor: Any) -> np.ndarray:
    """Find the box that one tile shows. It reaches past the photo where the tile is padded."""
    colours = np.asarray(seen_picture(pixels, processor), float)
    rows, columns = np.nonzero(np.abs(colours[..., 2] - _BLUE) < 3)
    if len(set(rows)) < 2 or len(set(columns)) < 2:
        return np.full(4, np.nan)
    height, width, _ = colours.shape
    x, y = colours[rows, columns, :2].T / 255
    left, right = np.polyval(np.polyfit(columns + 0.5, x, 1), [0, width])
    top, bottom = np.polyval(np.polyfit(rows + 0.5, y, 1), [0, height])
    return np.array([left, top, right, bottom])


def _boxes_with_line_breaks(
    config: Any, overview: np.ndarray, count: int, aspect: float
) -> np.ndarray:
    """LLaVA-NeXT reads a small copy of the photo, and then rows that each end in a line break."""
    side = config.vision_config.image_size // config.vision_config.patch_size
    remaining = count - side**2
    shapes = [
        (rows, remaining // rows - 1) for rows in range(1, remaining) if remaining % rows == 0
    ]
    if not shapes:
        raise _no_grid(config)
    rows, columns = min(shapes, key=lambda shape: abs(math.log(shape[1] / shape[0] / aspect)))
    lines = np.full((rows, columns + 1, 4), np.nan)
    lines[:, :-1] = _cells(_WHOLE_PHOTO, rows, columns).reshape(rows, columns, 4)
    return np.concatenate([_cells(overview, side, side), lines.reshape(-1, 4)])


def _grid_shape(config: Any, count: float, aspect: float) -> tuple[int, int]:
    """Return the rows and columns of `count` square cells, in a box of this width by height."""
    rows, columns = round(math.sqrt(count / aspect)), round(math.sqrt(count * aspect))
    if rows * columns != count or count < 2:
        raise _no_grid(config)
    return rows, columns


def _cells(box: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """Cut a box into equal cells, row by row."""
    left, top, right, bottom = box
    x, y = np.meshgrid(np.linspace(left, right, columns + 1), np.linspace(top, bottom, rows + 1))
    return np.stack([x[1:, :-1], y[:-1, 1:], x[1:, 1:], y[1:, 1:]], -1).reshape(-1, 4)


def centres_of(boxes: np.ndarray) -> np.ndarray:
    return np.asarray((boxes[:, :2] + boxes[:, 2:]) / 2)


def _places_in_finest_grid(boxes: np.ndarray) -> np.ndarray:
    centres, sizes = centres_of(boxes), boxes[:, 2:] - boxes[:, :2]
    is_fine = ((centres > 0) & (centres < 1)).all(1)
    is_fine &= sizes.prod(1) < _SAME_AREA * np.median(sizes[is_fine].prod(1))
    places = np.full((len(boxes), 2), -1)
    for axis, coordinate in enumerate((1, 0)):  # A row goes by y, and a column by x.
        values = centres[is_fine, coordinate]
        order = np.argsort(values)
        # Counting the gaps lets no rounding error add up along the photo.
        is_new = np.diff(values[order]) > np.median(sizes[is_fine, coordinate]) / 2
        places[np.flatnonzero(is_fine)[order], axis] = np.append(0, is_new.cumsum())
    return places


def _no_grid(config: Any) -> CurvgraphError:
    return CurvgraphError(
        f"The image tokens of {config.model_type} form no grid of patches that curvgraph knows: "
        "choose a model such as SmolVLM, LLaVA, Qwen2-VL or Gemma 3."
    )
