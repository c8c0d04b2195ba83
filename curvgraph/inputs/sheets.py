"""An Excel workbook's first sheet, as the lines of a CSV file, so that one reader finds headers."""

import warnings
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from curvgraph.errors import explained


@dataclass(frozen=True)
class Sheet:
    path: Path
    title: str
    notes: tuple[str, ...]

    @classmethod
    def at(cls, path: Path) -> Self:
        with _workbook(path) as book:
            shown = [own for own in book.worksheets if own.sheet_state == "visible"]
            titles = [own.title for own in shown if any(map(any, own.iter_rows(values_only=True)))]
            title = (titles or book.sheetnames)[0]
        note = f"Of the {len(titles)} sheets of {path.name}, only {title!r} is read."
        return cls(path, title, (note,) * (len(titles) > 1))

    def lines(self) -> Iterator[str]:
        with _workbook(self.path) as book:
            for row in book[self.title].iter_rows(values_only=True):
                line = ",".join('"{}"'.format(_text(cell).replace('"', '""')) for cell in row)
                yield from (f"{part}\n" for part in line.split("\n"))


def _text(cell: Any) -> str:
    from openpyxl.utils.escape import unescape

    return "" if cell is None else str(unescape(str(cell))).replace("\r\n", "\n")


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    with explained(f"{path} is not a workbook that can be read", "save it again as .xlsx or .csv"):
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(path, read_only=True, data_only=True)
        with closing(book):
            yield book
