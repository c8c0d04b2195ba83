"""Text is written and read alike, whichever pandas and pyarrow are installed."""

import io

import pyarrow.parquet
import pytest

from curvgraph.columns import INPUT_COLUMN, Column
from curvgraph.runs.tables import LongTable, make_table, write_table


def written(pieces, format):
    file = io.BytesIO()
    write_table(LongTable(len(pieces), lambda: pieces), file, format)
    return file.getvalue()


def test_a_missing_text_stays_missing_even_in_a_piece_that_has_no_other():
    pieces = [make_table([Column("label", "", str)], [[label]]) for label in (None, "None")]
    table = pyarrow.parquet.read_table(io.BytesIO(written(pieces, "parquet")))
    assert table["label"].to_pylist() == [None, "None"]


@pytest.mark.parametrize(("name", "header"), [("é", "input,é"), ('a,"b', '"input","a,""b"')])
def test_a_header_is_written_once_and_quoted_only_if_it_must_be(name, header):
    pieces = [make_table([INPUT_COLUMN, Column(name, "")], [[k, 0.5]]) for k in range(2)]
    assert written(pieces, "csv").decode() == f"{header}\n0,0.5\n1,0.5\n"
