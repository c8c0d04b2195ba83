"""The data sets, in forms that curvgraph reads."""

import gzip
import io
import shutil
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from study.files import replacing

_WORDS_THAT_FILL_A_MAP = 130
_VIT = Path(__file__).with_name("fashion-vit.json")


def fashion_tables(source: Path, out: Path) -> None:
    """Convert Fashion-MNIST's IDX files to two tables, with the ViT's config beside them."""

    def write(path: Path, prefix: str) -> None:
        flat_pixels = _read_idx(source / f"{prefix}-images-idx3-ubyte.gz", header_bytes=16)
        pixels = flat_pixels.reshape(-1, 28, 28)
        labels = _read_idx(source / f"{prefix}-labels-idx1-ubyte.gz", header_bytes=8)
        images = [{"bytes": _png(image), "path": f"{k}.png"} for k, image in enumerate(pixels)]
        pd.DataFrame({"image": images, "label": labels}).to_parquet(path)

    _write_once(out / "train.parquet", lambda path: write(path, "train"))
    _write_once(out / "test.parquet", lambda path: write(path, "t10k"))
    _write_once(out / _VIT.name, lambda path: shutil.copyfile(_VIT, path))


def long_paragraphs(source: Path, out: Path) -> None:
    """Keep only the texts that fill the longest map, since curvature depends on length."""
    lines = source.read_text("utf-8").splitlines()
    kept = [line.strip() for line in lines if len(line.split()) >= _WORDS_THAT_FILL_A_MAP]
    _write_once(out, lambda path: path.write_text("\n".join(kept), "utf-8"))


def link(source: Path, out: Path) -> None:
    """Link to the data, so that the commands can name it by the same path on every machine."""
    out.parent.mkdir(parents=True, exist_ok=True)
    out.unlink(missing_ok=True)
    out.symlink_to(source)


def _write_once(path: Path, write: Callable[[Path], object]) -> None:
    if not path.exists():
        with replacing(path) as unfinished:
            write(unfinished)


def _read_idx(path: Path, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=header_bytes)


def _png(pixels: np.ndarray) -> bytes:
    buffer = io.BytesIO()
    Image.fromarray(pixels).save(buffer, "png")
    return buffer.getvalue()
