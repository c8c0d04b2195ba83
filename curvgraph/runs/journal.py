"""The SQLite files that hold a run's measurements until it ends.

Each process writes a file of its own and commits after each batch. So memory stays flat, and a
process that is killed loses one batch at most. Every journal has a table `inputs`, and every table
has a column `input`.
"""

import heapq
import json
import sqlite3
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from itertools import chain, islice
from operator import itemgetter
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError, FolderInUseError

# SQLite allows 2,000 columns, and 32,766 cells in a statement.
ROWS_AT_ONCE = 16
# A row of this table is the `identity` of an `Input`.
INPUTS_TABLE = (
    "CREATE TABLE IF NOT EXISTS inputs (input INTEGER PRIMARY KEY, name, truncated, checksum);"
)


class Journal:
    """One process's file to write to, or the files of all processes to read as one."""

    def __init__(self, connections: Sequence[sqlite3.Connection]) -> None:
        self._connections = connections

    def insert(self, table: str, rows: Iterable[Sequence[Any]]) -> None:
        # Many rows go into one statement, because every statement releases the GIL and must then
        # wait for the solver's threads.
        remaining_rows = iter(rows)
        while chunk := list(islice(remaining_rows, ROWS_AT_ONCE)):
            row_placeholders = ", ".join(["?"] * len(chunk[0]))
            placeholders = ", ".join([f"({row_placeholders})"] * len(chunk))
            cells = list(chain.from_iterable(chunk))
            self._connections[0].execute(f"INSERT INTO {table} VALUES {placeholders}", cells)

    def commit(self) -> None:
        self._connections[0].commit()

    def query(self, sql: str) -> list[tuple[Any, ...]]:
        """Run a query on each file, and return the rows of one file after another."""
        return [row for connection in self._connections for row in connection.execute(sql)]

    def rows(self, table: str, columns: Sequence[str], **filters: Any) -> Iterator[tuple[Any, ...]]:
        """Yield `input` and then `columns`, for the rows that have the values in `filters`.

        The rows are sorted by input, and those of one input come in the order of their insertion.
        """
        where = " AND ".join(f"{column} = :{column}" for column in filters) if filters else "1"
        sql = (
            f"SELECT input, {quoted_columns(columns)} FROM {table} WHERE {where} ORDER BY input, "
            "rowid"
        )
        cursors = (connection.execute(sql, filters) for connection in self._connections)
        return heapq.merge(*cursors, key=itemgetter(0))

    def documents(self, table: str) -> Iterator[Any]:
        """Yield the parsed cells of a table's column `json`."""
        return (json.loads(text) for _, text in self.rows(table, ["json"]))

    def input_rows(self) -> Iterator[tuple[Any, ...]]:
        """Yield the rows of `INPUTS_TABLE`."""
        return self.rows("inputs", ["name", "truncated", "checksum"])

    def checksums(self) -> dict[int, str]:
        """Return the checksums of the inputs that are done, by their position in the data."""
        return dict(self.rows("inputs", ["checksum"]))

    def rewrite(self, table: str, column: str, function: Callable[[str], str]) -> None:
        """Pass each cell of a column through `function`, in every file that has the table."""
        for connection in self._connections:
            if connection.execute("SELECT 1 FROM sqlite_master WHERE name = ?", [table]).fetchone():
                connection.create_function("rewritten", 1, function)
                connection.execute(
                    f"UPDATE {table} SET {column} = rewritten({column}) WHERE {column} IS NOT NULL"
                )
                connection.commit()

    def add_column(self, table: str, column: str) -> None:
        """Append an empty column to a table, in every file whose table lacks it."""
        for connection in self._connections:
            names = connection.execute("SELECT name FROM pragma_table_info(?)", [table]).fetchall()
            if names and (column,) not in names:
                connection.execute(f"ALTER TABLE {table} ADD COLUMN {column}")
                connection.commit()

    def has_rows(self) -> bool:
        """Whether any file has a row. All are read, so that one that is in use raises an error."""
        list_tables = "SELECT name FROM sqlite_master WHERE type = 'table'"
        first_rows = [
            connection.execute(f"SELECT 1 FROM [{table}] LIMIT 1").fetchone()
            for connection in self._connections
            for (table,) in connection.execute(list_tables).fetchall()
        ]
        return any(first_rows)

    def total(self, table: str, expression: str = "1") -> int:
        """Sum an SQL expression over a table in all files. By default, this counts the rows."""
        return sum(total or 0 for (total,) in self.query(f"SELECT sum({expression}) FROM {table}"))


def quoted_columns(columns: Iterable[str]) -> str:
    """List column names for SQL, in brackets, since a measure's name may be an SQL keyword."""
    return ", ".join(f"[{column}]" for column in columns)


@contextmanager
def open_journal(
    folder: Path, schema: str, has_locks: bool, rank: int | None = None
) -> Iterator[Journal]:
    """Open the file of one `rank` for writing, or else all files for reading."""
    paths = folder.glob("part-*.sqlite") if rank is None else [folder / f"part-{rank}.sqlite"]
    if rank is not None:  # A rank that outlives its launcher keeps a second run out of its file.
        schema += "PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;"
    try:
        with ExitStack() as files:
            connections = []
            for path in sorted(paths):
                address = path.absolute().as_uri() + ("" if has_locks else "?nolock=1")
                connection = sqlite3.connect(address, timeout=2, uri=True)
                files.enter_context(closing(connection))
                connection.executescript(schema)
                connections.append(connection)
            yield Journal(connections)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            raise FolderInUseError(folder) from error
        if code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            problem = "is damaged: start again with --overwrite"
        else:
            is_full = code.startswith(("SQLITE_FULL", "SQLITE_IOERR"))
            remedy = "free some space" if is_full else "check its permissions"
            problem = f"cannot be written ({error}): {remedy}, then pass --resume"
        raise CurvgraphError(f"{folder} {problem}.") from error


def holds_work(folder: Path, has_locks: bool) -> bool:
    """Whether the journals in a folder hold any row."""
    with open_journal(folder, "", has_locks) as journal:
        return journal.has_rows()
