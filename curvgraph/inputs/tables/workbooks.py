"""A sheet of an Excel workbook as records."""

import re
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError, reraise_as_user_error
from curvgraph.inputs.parts import choose_part
from curvgraph.inputs.tables.grid import Grid
from curvgraph.inputs.tables.splitting import Record

_MAX_UNPACKED_BYTES = 1_000_000_000
_ABOUT_THE_DATA = re.compile(
    r"read\W?me|about|info(rmation)?|notes?|legend|cover|instructions|description|licen[cs]e",
    re.IGNORECASE,
)


def read_sheet(path: Path, wanted: str | None) -> Grid:
    with _workbook(path) as book:
        sheets = [s for s in book.worksheets if s.sheet_state == "visible" or s.title == wanted]
        titles = [s.title for s in sheets if any(_records(s))] or book.sheetnames[:1]
    likely = [title for title in titles if not _ABOUT_THE_DATA.fullmatch(title.strip())]
    title, notes = choose_part(path, "sheet", titles, wanted, likely)

    def records() -> Iterator[Record]:
        with _workbook(path) as book:
            yield from _records(book[title])

    return Grid(path, None, f"the sheet {title!r} of a workbook", records, notes)


def _records(sheet: Any) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # One formatted cell far away would make billions of empty ones.
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        fields: list[str] = []
        cells, left = iter(row), len(row) - row.count(None)
        while left:
            cell = next(cells)
            left -= cell is not None
            fields.append("" if cell is None else unescape(str(cell)).replace("\r\n", "\n"))
        if any(map(str.strip, fields)):
            yield Record(number, fields)


@contextmanager
def _workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    problem, remedy = f"{path} is not a workbook that can be read", "save it as .xlsx or .csv"
    with reraise_as_user_error(problem, remedy), path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > _MAX_UNPACKED_BYTES:
            raise CurvgraphError(
                f"{path} unpacks to more than the limit of 1 GB for a workbook: save it as .csv."
            )
        with warnings.catch_warnings(action="ignore"):  # They are about styles.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            yield book
