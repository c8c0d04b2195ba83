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

IMAGE_SUFFIXES = tuple(".jpg .jpeg .png .bmp .gif .tif .tiff .webp .ppm .pgm .avif".split())
MAX_PIXELS = 100_000_000
_TOO_LARGE = f"it has more than {MAX_PIXELS:,} pixels"


def looks_like_image(value: object) -> bool:
    if isinstance(value, str | os.PathLike):
        return os.fspath(value).strip().lower().endswith(IMAGE_SUFFIXES)
    if isinstance(value, Mapping):  # How datasets stores an image.
        return set(value) == {"bytes", "path"}
    return isinstance(value, Image.Image) or (isinstance(value, np.ndarray) and value.ndim > 1)


def image_files(folder: Path) -> list[Path]:
    """Every image under a folder, by name, without hidden files and folders."""
    found: list[Path] = []
    visited = set()
    for parent, folders, files in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in visited:
            folders.clear()
            continue
        visited.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith((".", "__MACOSX")))
        found += [Path(parent, name) for name in files if name[0] != "." and looks_like_image(name)]
    return sorted(found)


def open_image(value: Any, folder: Path = Path()) -> Image.Image:
    """Decode an image to RGB. Raises with the reason if it cannot be used."""
    if isinstance(value, Mapping):
        value = io.BytesIO(value["bytes"]) if value["bytes"] else value["path"]
    if value is None or (isinstance(value, str) and not value.strip()):
        raise CurvgraphError("no image is named")
    if isinstance(value, str):
        value = folder / value.strip().replace("\\", "/")
    try:
        if isinstance(value, Image.Image | np.ndarray):
            return _to_rgb(value if isinstance(value, Image.Image) else _from_array(value))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            with Image.open(value) as image:
                return _to_rgb(image)
    except CurvgraphError:
        raise
    except Image.DecompressionBombError:
        raise CurvgraphError(_TOO_LARGE) from None
    except FileNotFoundError:
        raise CurvgraphError("the file is missing") from None
    except Exception as error:  # Pillow's decoders raise all sorts.
        why = "unknown format" if isinstance(error, UnidentifiedImageError) else first_line(error)
        raise CurvgraphError(f"not a readable image ({why})") from error


def _from_array(pixels: np.ndarray) -> Image.Image:
    if pixels.dtype != np.uint8 or pixels.shape[2:] not in ((), (3,), (4,)):
        raise CurvgraphError("an array must be uint8 with shape (height, width[, channels])")
    return Image.fromarray(pixels)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.width * image.height > MAX_PIXELS:
        raise CurvgraphError(_TOO_LARGE)
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Pillow would clip these to 255, not scale them.
        pixels = np.asarray(image, dtype=np.float64) / (1 if image.mode == "F" else 65535)
        if not ((pixels >= 0) & (pixels <= 1)).all():
            raise CurvgraphError("its range of values is unknown; save it with 8 or 16 bits")
        image = Image.fromarray(np.rint(pixels * 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
