"""A probe run's measurements on disk while it runs."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import pandas as pd

from curvgraph.reporting.journals import own_part
from curvgraph.reporting.schema import PROBE_COLUMNS, make_table

# What must be the same of an input when a run is resumed.
IDENTITY = ["input", "checksum", "label"]

_SAMPLES = PROBE_COLUMNS["samples"]
_SCHEMA = f"""
CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, checksum, label);
CREATE TABLE IF NOT EXISTS samples ({", ".join(_SAMPLES)});
"""


class Journal:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def inputs(self) -> list[tuple[Any, ...]]:
        return self._connection.execute("SELECT * FROM inputs").fetchall()

    def add(self, inputs: Iterable[Mapping[str, Any]], samples: Sequence[Sequence[Any]]) -> None:
        self._connection.executemany(
            "INSERT INTO inputs VALUES (:input, :checksum, :label)", inputs
        )
        places = ", ".join("?" * len(_SAMPLES))
        self._connection.executemany(f"INSERT INTO samples VALUES ({places})", samples)
        self._connection.commit()

    def samples(self) -> pd.DataFrame:
        rows = self._connection.execute("SELECT * FROM samples ORDER BY input, rowid")
        return make_table(_SAMPLES, rows.fetchall())


@contextmanager
def opened(folder: Path) -> Iterator[Journal]:
    with own_part(folder, 0, _SCHEMA) as connection:
        yield Journal(connection)
