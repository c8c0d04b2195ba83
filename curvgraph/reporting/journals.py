"""The SQLite files that hold a run's measurements until it ends.

Each process writes a file of its own and commits after each batch. So memory stays flat, and a
process that is killed loses one batch at most. Every kind of journal has a table `inputs`.
"""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from curvgraph.errors import CurvgraphError

_PARTS = "part-*.sqlite"
_IN_USE = "is in use by a command that is still running: wait for it, or stop it"


@contextmanager
def own_part(folder: Path, process: int, schema: str) -> Iterator[sqlite3.Connection]:
    with _connected(folder / _PARTS.replace("*", str(process)), schema) as connection:
        # The lock is held to the end, so that a second command cannot join in.
        connection.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; COMMIT;")
        yield connection


@contextmanager
def all_parts(folder: Path, schema: str) -> Iterator[list[sqlite3.Connection]]:
    with ExitStack() as files:
        yield [files.enter_context(_connected(p, schema)) for p in sorted(folder.glob(_PARTS))]


def holds_work(folder: Path) -> bool:
    with all_parts(folder, "") as parts:
        return any(
            part.execute("SELECT 1 FROM sqlite_master WHERE name = 'inputs'").fetchone()
            and part.execute("SELECT 1 FROM inputs").fetchone()
            for part in parts
        )


def require_idle(folder: Path) -> None:
    """Raises if a run is still writing there. A damaged journal passes."""
    try:
        with all_parts(folder, "SELECT 1 FROM sqlite_master"):
            pass
    except CurvgraphError as error:
        if _IN_USE in str(error):
            raise


@contextmanager
def _connected(path: Path, schema: str) -> Iterator[sqlite3.Connection]:
    try:
        with closing(sqlite3.connect(path, timeout=2)) as connection:
            connection.executescript(schema)
            yield connection
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorname", "")
        if code.startswith("SQLITE_BUSY"):
            problem = _IN_USE
        elif code.startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB")):
            problem = "is damaged: start again with --overwrite"
        else:
            problem = f"cannot be written ({error}): free some space, then pass --resume"
        raise CurvgraphError(f"{path.parent} {problem}.") from error
