"""Finding image files, and decoding any image to upright 8-bit RGB."""

import io
import os
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

from curvgraph.errors import CurvgraphError, first_line

IMAGE_SUFFIXES = tuple(
    ".jpg .jpeg .jpe .jfif .jp2 .png .bmp .gif .tif .tiff .webp .ppm .pgm .pbm .avif".split()
)
# Under this key, an image's `info` describes any guess that was made in reading it.
REMARK = "curvgraph_remark"
MAX_PIXELS = 100_000_000
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels"


def looks_like_image(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value).strip().lower().endswith(IMAGE_SUFFIXES)
    if isinstance(value, Mapping):  # The datasets library stores an image in this way.
        return set(value) == {"bytes", "path"}
    return isinstance(value, Image.Image) or (isinstance(value, np.ndarray) and value.ndim > 1)


def open_image(value: Any, folder: Path = Path()) -> Image.Image:
    """Decode an image to RGB. Raises with the reason if it cannot be used."""
    if isinstance(value, Mapping):
        value = io.BytesIO(value["bytes"]) if value["bytes"] else value["path"]
    if value is None or (isinstance(value, str) and not value.strip()):
        raise CurvgraphError("no image is named")
    if isinstance(value, str):
        # A table that was typed, or made on Windows, may not give the name exactly.
        exact_path = folder / value
        if os.path.exists(exact_path):
            value = exact_path
        else:
            value = folder / value.strip().replace("\\", "/")
    try:
        if isinstance(value, Image.Image | np.ndarray):
            return _to_rgb(value if isinstance(value, Image.Image) else _from_array(value))
        with warnings.catch_warnings(action="ignore"), Image.open(value) as image:
            return _to_rgb(image)
    except CurvgraphError:
        raise
    except Image.DecompressionBombError:
        raise CurvgraphError(_TOO_LARGE) from None
    except FileNotFoundError:
        raise CurvgraphError("the file is missing") from None
    except Exception as error:  # Pillow's decoders raise errors of many types.
        is_unknown = isinstance(error, UnidentifiedImageError)
        reason = "unknown format" if is_unknown else first_line(error)
        reason = getattr(error, "strerror", None) or reason  # `strerror` leaves out the path.
        raise CurvgraphError(f"not a readable image ({reason})") from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise CurvgraphError("an array must be uint8 with shape (height, width[, channels])")
    return Image.fromarray(pixels)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise CurvgraphError(_TOO_LARGE)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them.
        image = _scaled_to_8_bits(np.asarray(image, dtype=np.float64), is_float=image.mode == "F")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")


def _scaled_to_8_bits(pixels: np.ndarray, is_float: bool) -> Image.Image:
    """Scale by the depth in use, since cameras and scanners put 8 or 12 bits in wider integers."""
    bits = next((depth for depth in (8, 12) if 0 < pixels.max() < 2**depth), 16)
    pixels = pixels / (1 if is_float else 2**bits - 1)
    if not ((pixels >= 0) & (pixels <= 1)).all():
        raise CurvgraphError("its range of values is unknown; save it with 8 or 16 bits")
    image = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
    if bits < 16 and not is_float:
        image.info[REMARK] = f"the values of a wider image fit in {bits} bits, and were read so"
    return image
