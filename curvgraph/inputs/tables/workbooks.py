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
_DOCUMENTATION_TITLE = re.compile(
    r"read\W?me|about|info(rmation)?|notes?|legend|cover|instructions|description|licen[cs]e",
    re.IGNORECASE,
)


def read_sheet(path: Path, wanted: str | None) -> Grid:
    """Read the `wanted` sheet, or else the one that is likely to hold the data."""
    with _open_workbook(path) as book:
        sheets = [
            sheet
            for sheet in book.worksheets
            if sheet.sheet_state == "visible" or sheet.title == wanted
        ]
        titles = [sheet.title for sheet in sheets if any(_records(sheet))] or book.sheetnames[:1]
    likely = [title for title in titles if not _DOCUMENTATION_TITLE.fullmatch(title.strip())]
    title, notes = choose_part(path, "sheet", titles, wanted, likely)

    def records() -> Iterator[Record]:
        with _open_workbook(path) as book:
            yield from _records(book[title])

    description = f"the sheet {title!r} of a workbook"
    return Grid(path, delimiter=None, description=description, records=records, notes=notes)


def _records(sheet: Any) -> Iterator[Record]:
    from openpyxl.utils.escape import unescape

    sheet.reset_dimensions()  # One formatted cell far away would make billions of empty ones.
    for number, row in enumerate(sheet.iter_rows(values_only=True), 1):
        fields: list[str] = []
        cells = iter(row)
        values_left = len(row) - row.count(None)
        while values_left:  # The empty cells after the last value are left out.
            cell = next(cells)
            if cell is not None:
                values_left -= 1
            fields.append("" if cell is None else unescape(str(cell)).replace("\r\n", "\n"))
        if any(map(str.strip, fields)):
            yield Record(number, fields)


@contextmanager
def _open_workbook(path: Path) -> Iterator[Any]:
    import openpyxl

    problem, remedy = f"{path} is not a workbook that can be read", "save it as .xlsx or .csv"
    with reraise_as_user_error(problem, remedy), path.open("rb") as file:
        if sum(part.file_size for part in zipfile.ZipFile(file).infolist()) > _MAX_UNPACKED_BYTES:
            raise CurvgraphError(
                f"{path} unpacks to more than the limit of 1 GB for a workbook: save it as .csv."
            )
        with warnings.catch_warnings(action="ignore"):  # openpyxl's warnings are about styles.
            book = openpyxl.load_workbook(file, read_only=True, data_only=True)
        with closing(book):
            yield book
