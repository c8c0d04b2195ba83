"""Opening text files in the encodings that people save them in."""

import codecs
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from curvgraph.errors import CurvgraphError

_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8-sig"),
)
_CHUNK = 1 << 20
MAX_RECORD_BYTES = 16_000_000
RECORD_LIMIT = "16 MB a record"


def detect_encoding(path: Path) -> str:
    with path.open("rb") as file:
        start = file.read(4096)
    candidates = [encoding for mark, encoding in _MARKS if start.startswith(mark)][:1]
    if not candidates and start.count(0) > len(start) / 4:
        candidates = ["utf-16-le" if start[1::2].count(0) > start[::2].count(0) else "utf-16-be"]
    for encoding in candidates or ["utf-8", "cp1252"]:
        if _decodes(path, encoding) and not (encoding == "cp1252" and _has_utf8_sequences(path)):
            return encoding
    raise CurvgraphError(
        f"{path} is not text in UTF-8, UTF-16 or Windows-1252, or it holds NUL bytes: "
        "save it as plain UTF-8."
    )


def encoding_notes(path: Path, encoding: str) -> list[str]:
    """Windows-1252 is a guess, since nearly any bytes decode as it."""
    return (
        [f"{path.name} is not UTF-8 and was read as Windows-1252."] if encoding == "cp1252" else []
    )


def open_text(path: Path, encoding: str) -> TextIO:
    """Every kind of line ending reads as a newline."""
    return path.open(encoding=encoding)


def read_lines(path: Path, encoding: str) -> Iterator[str]:
    with open_text(path, encoding) as file:
        for number, line in enumerate(iter(lambda: file.readline(MAX_RECORD_BYTES + 2), ""), 1):
            if is_too_long(line.removesuffix("\n")):
                raise record_too_long(f"Line {number} of {path}")
            yield line


def is_too_long(text: str) -> bool:
    return (
        4 * len(text) > MAX_RECORD_BYTES and len(text.encode(errors="replace")) > MAX_RECORD_BYTES
    )


def record_too_long(which: str) -> CurvgraphError:
    return CurvgraphError(
        f"{which} is longer than the limit of {RECORD_LIMIT}: split it into shorter texts."
    )


def _decodes(path: Path, encoding: str) -> bool:
    try:
        with open_text(path, encoding) as file:
            return not any("\0" in chunk for chunk in iter(lambda: file.read(_CHUNK), ""))
    except UnicodeError:
        return False


def _has_utf8_sequences(path: Path) -> bool:
    """Damaged UTF-8 also decodes as Windows-1252, but to the wrong letters."""
    with path.open(encoding="utf-8", errors="replace") as file:
        text = file.read(_CHUNK)
    damaged = text.count("\ufffd")
    return sum(not character.isascii() for character in text) - damaged >= max(damaged, 1)
