"""Reading a text file, in the encoding that the user names or that chardet detects."""

import bz2
import gzip
import lzma
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TextIO

import chardet

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.limits import MAX_RECORD_BYTES, is_too_long, record_too_long
from curvgraph.notes import Note, warning

COMPRESSIONS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

_EXAMINED_BYTES = 8_000_000
_UNICODE_ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-32")
# With all of its encodings to choose from, chardet misreads English that has an accent or two.
_OTHER_ENCODINGS = tuple(
    "utf-16-le utf-16-be cp1250 cp1251 cp1252 cp1253 cp1254 cp1255 cp1256 cp1257 cp866 cp874 "
    "iso8859-2 iso8859-7 koi8-r mac-roman gb18030 big5hkscs cp949 cp932 euc-jp".split()
)


@dataclass(frozen=True)
class TextFile:
    path: Path
    encoding: str
    notes: tuple[Note, ...] = ()

    @classmethod
    def at(cls, path: Path, encoding: str | None) -> Self:
        """The file at a path, in the given encoding or else in the one that is detected."""
        if encoding is not None:
            return cls(path, encoding)
        with open_unpacked(path) as file:
            encoding = chardet.detect(
                file.read(_EXAMINED_BYTES + 1),
                max_bytes=_EXAMINED_BYTES,
                include_encodings=_UNICODE_ENCODINGS + _OTHER_ENCODINGS,
                compat_names=False,
                no_match_encoding=None,
            )["encoding"]
        if encoding is None:
            raise CurvgraphError(
                f"{path} is not text (it may hold NUL characters), nor of another type that "
                "curvgraph reads: save it as text in UTF-8, or name its encoding with --encoding."
            )
        if encoding in _UNICODE_ENCODINGS:
            return cls(path, "utf-8" if encoding == "ascii" else encoding)
        text = f"{path.name} is not UTF-8, and was read as {encoding}; --encoding names another."
        return cls(path, encoding, (warning("encoding-detected", text),))

    @contextmanager
    def open(self) -> Iterator[TextIO]:
        """Open the file after any byte order mark. Every kind of line ending reads as a newline."""
        problem = f"{self.path} is not text in {self.encoding}"
        with (
            reraise_as_user_error(problem, "name its encoding with --encoding", UnicodeError),
            open_unpacked(self.path, "rt", encoding=self.encoding) as file,
        ):
            if file.read(1) != "\ufeff":
                file.seek(0)
            yield file

    def lines(self) -> Iterator[tuple[int, str]]:
        """Each line with its number, and without its line break."""
        with self.open() as file:
            read_line = partial(file.readline, MAX_RECORD_BYTES + 2)
            for number, line in enumerate(iter(read_line, ""), 1):
                if "\0" in line:
                    raise CurvgraphError(
                        f"Line {number} of {self.path} has a NUL character, which no text has: "
                        "remove it."
                    )
                text = line.removesuffix("\n")
                if is_too_long(text):
                    raise record_too_long(f"Line {number} of {self.path}")
                # Files that were joined end to end have a byte order mark each.
                yield number, text.removeprefix("\ufeff")


@contextmanager
def open_unpacked(path: Path, mode: str = "rb", **options: Any) -> Iterator[Any]:
    """Open a file, through its compression if it has one."""
    open_file = COMPRESSIONS.get(path.suffix.lower(), open)
    errors_of_damage = (OSError, EOFError, zlib.error, lzma.LZMAError)
    with (
        open_file(path, mode, **options) as file,
        reraise_as_user_error(
            f"{path} cannot be read to its end", "write or download it again", errors_of_damage
        ),
    ):
        yield file


def suffix_of(path: Path) -> str:
    """A file's extension in lowercase, without that of its compression."""
    uncompressed = Path(path.stem) if path.suffix.lower() in COMPRESSIONS else path
    return uncompressed.suffix.lower()


def is_larger_than(path: Path, most_bytes: int) -> bool:
    """Whether a file holds more than so many bytes, once it is unpacked."""
    with open_unpacked(path) as file:
        file.seek(most_bytes)
        return bool(file.read(1))
