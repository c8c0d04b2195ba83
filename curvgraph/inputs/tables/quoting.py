"""Telling a quoted line break from two stray quotes, or stopping if the file cannot tell."""

from collections.abc import Iterable
from pathlib import Path

from curvgraph.errors import CurvgraphError
from curvgraph.inputs.numbers import is_number
from curvgraph.inputs.tables.grid import Vocabulary
from curvgraph.inputs.tables.splitting import Record, Splitter


def choose_quoting(
    path: Path,
    splitter: Splitter,
    records: Iterable[Record],
    sample: list[Record],
    vocabulary: Vocabulary,
) -> str:
    """Choose a `Splitter.quoting`, by the whole file's signs of proper and of stray quotes."""
    sampled_cells = {(k, field) for record in sample for k, field in enumerate(record.fields)}
    doubtful = []  # the lines of records that could also be several rows
    has_proper_quotes = has_stray_quotes = needs_quotes = False
    are_like_rows = True
    for record in records:
        lines = record.quoted_lines
        if not lines:
            continue
        if rows := splitter.as_rows(lines):
            doubtful.append(f"{record.line} to {record.line + len(lines) - 1}")
            are_like_rows = are_like_rows and _share_a_column(rows, sampled_cells)
            has_stray_quotes |= len(record.fields) != splitter.width
            has_proper_quotes |= any('"' in field or "\n\n" in field for field in record.fields)
        elif record.has_stray_quote:
            has_stray_quotes = True
        else:
            has_proper_quotes = True
            needs_quotes |= len(lines) > 1 or any("\t" in field for field in record.fields)
    if splitter.delimiter == "\t" and has_stray_quotes and not needs_quotes:
        return "none"
    # A node's name rarely has a line break, and stray quotes rarely pair off again and again.
    signs_of_rows = sum([has_stray_quotes, are_like_rows or vocabulary.is_edge_list])
    signs_of_quoting = int(has_proper_quotes or (len(doubtful) > 1 and not signs_of_rows))
    if signs_of_rows > signs_of_quoting:
        return "rows"
    if signs_of_rows < signs_of_quoting or not doubtful:
        return "csv"
    more = f" (and {len(doubtful) - 3:,} more)" if len(doubtful) > 3 else ""
    raise CurvgraphError(
        f"Lines {', '.join(doubtful[:3])}{more} of {path} may be one row with a quoted line break, "
        "or several rows with stray quotes: pass --quoting csv for the first, or --quoting lines "
        "for the second."
    )


def _share_a_column(rows: list[list[str]], sampled_cells: set[tuple[int, str]]) -> bool:
    """Whether in some column every row has a number, or a label that other rows have too."""
    return len(rows[0]) > 1 and any(
        all(map(is_number, column)) or all((k, cell) in sampled_cells for cell in column)
        for k, column in enumerate(zip(*rows, strict=False))
    )
