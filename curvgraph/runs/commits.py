"""Changing a folder under a lock, all at once or not at all.

New files are written to a staging folder. A manifest of the moves then marks the commit: whoever
next takes the lock completes a commit that has one, and discards a stage that has none.
"""

import errno
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO

import filelock

from curvgraph.errors import CurvgraphError, FolderInUseError

# These are deleted without asking, so no file of a user's may have such a name.
_LOCK = ".curvgraph-lock"
_STAGE = ".curvgraph-staging"
_MANIFEST = ".curvgraph-commit.json"
_TEMPORARY_PREFIX = ".curvgraph-writing-"

_NO_SPACE_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NO_LOCKS_ERRORS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    """Turn a failed write into one line that names its cause."""
    try:
        yield
    except OSError as error:
        is_full = error.errno in _NO_SPACE_ERRORS
        remedy = "free some space, or choose another place" if is_full else "choose another place"
        raise CurvgraphError(
            f"{path} cannot be written ({error.strerror or error}): {remedy} with --out."
        ) from error


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        problem = (
            f"cannot be read ({error.strerror})"
            if isinstance(error, OSError)
            else "is not valid JSON"
        )
        raise CurvgraphError(f"{path} {problem}: restore it, or run the command again.") from error


def replace_file(path: Path, write: Callable[[BinaryIO], object]) -> None:
    """Write one file atomically."""
    with writing_to(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_TEMPORARY_PREFIX, dir=path.parent) as folder:
            with Path(folder, path.name).open("wb") as file:
                write(file)
            _flush(Path(folder))
            Path(folder, path.name).replace(path)


@contextmanager
def locked(folder: Path) -> Iterator[bool]:
    """Lock the folder against other writers. Yields False if its file system has no locks.

    The folder is made if need be, and removed again if it stays empty.
    """
    with ExitStack() as scope:
        with writing_to(folder):
            for path in reversed((folder, *folder.parents)):
                if not os.path.lexists(path):
                    path.mkdir(exist_ok=True)
                    scope.callback(_ignoring_os_errors, path.rmdir)
                elif not path.is_dir():
                    raise CurvgraphError(
                        f"{path} is not a folder: choose another place with --out."
                    )
            has_lock = _lock(folder, scope)
            _recover(folder)
        scope.callback(_ignoring_os_errors, lambda: _recover(folder))
        yield has_lock


def _lock(folder: Path, scope: ExitStack) -> bool:
    """Hold the folder's lock until `scope` ends. Return False if the file system has no locks."""
    # A soft lock would outlive a job that was killed on another host, and block its resumption.
    lock = filelock.FileLock(folder / _LOCK, timeout=0, fallback_to_soft=False)
    has_lock = True
    try:
        scope.enter_context(lock)
    except filelock.Timeout:
        raise FolderInUseError(folder) from None
    except OSError as error:
        if error.errno not in _NO_LOCKS_ERRORS:
            raise
        has_lock = False
    scope.callback(_ignoring_os_errors, (folder / _LOCK).unlink)
    return has_lock


def commit(
    folder: Path,
    write: Callable[[Path], object],
    record: str = "",
    outdated: Iterable[str] = (),
    adopted: Iterable[Path] = (),
) -> None:
    """Let `write` fill a staging folder, and then move its files into the locked `folder`.

    The `record` file is removed first and moved in last, so a folder that has it is whole. The
    `outdated` paths are deleted unless they are replaced. The `adopted` ones move in with the rest.
    """
    stage = folder / _STAGE
    with writing_to(folder):
        _recover(folder)
        stage.mkdir()
        write(stage)
        _flush(stage)
        # Figures move one by one, since users keep files of their own beside them.
        staged = {*stage.iterdir(), *stage.glob("figures/*")} - {stage / "figures"}
        sources = {path.name: path for path in adopted}
        sources |= {path.relative_to(stage).as_posix(): path for path in staged}
        order = sorted(sources, key=lambda name: (name == record, name))
        manifest = {
            "record": record,
            "moves": {name: sources[name].relative_to(folder).as_posix() for name in order},
            "outdated": [name for name in outdated if name not in sources],
        }
        replace_file(folder / _MANIFEST, lambda file: file.write(json.dumps(manifest).encode()))
        _recover(folder)


def complete_commit(folder: Path) -> None:
    """Before a folder is read, finish any commit that a killed command has left half done."""
    if os.path.exists(folder / _MANIFEST):
        with locked(folder):  # Taking the lock completes the commit.
            pass


def once_committed(folder: Path, name: str) -> Path | None:
    """Find a file of the folder as a pending commit will leave it, without taking the lock.

    Returns None if the commit deletes the file.
    """
    if not os.path.exists(folder / _MANIFEST):
        return folder / name
    manifest = read_json(folder / _MANIFEST)
    _require_paths_inside(folder, manifest)
    top, _, rest = name.partition("/")
    if top in manifest["outdated"]:
        return None
    staged = folder / manifest["moves"].get(top, top)
    return Path(staged / rest if os.path.lexists(staged) else folder / name)


def _recover(folder: Path) -> None:
    """Complete a pending commit and remove stages. It may itself be killed at any point."""
    if (folder / _MANIFEST).exists():
        manifest = read_json(folder / _MANIFEST)
        _require_paths_inside(folder, manifest)
        pending_moves = {
            name: folder / staged_name
            for name, staged_name in manifest["moves"].items()
            if os.path.lexists(folder / staged_name)
        }
        if manifest["record"] in pending_moves:
            _delete(folder / manifest["record"])
        for name, source in pending_moves.items():
            _delete(folder / name)
            (folder / name).parent.mkdir(exist_ok=True)
            source.replace(folder / name)
        for name in (*manifest["outdated"], _MANIFEST):
            _delete(folder / name)
    for path in (folder / _STAGE, *folder.glob(f"{_TEMPORARY_PREFIX}*")):
        _delete(path)


def _require_paths_inside(folder: Path, manifest: dict[str, Any]) -> None:
    """Refuse a manifest that would move or delete files outside its folder."""
    paths = [folder / name for move in manifest["moves"].items() for name in move]
    paths += [folder / name for name in manifest["outdated"]]
    if any(".." in path.parts[len(folder.parts) :] or folder not in path.parents for path in paths):
        raise CurvgraphError(f"{folder / _MANIFEST} names files outside its folder: delete it.")


def _flush(folder: Path) -> None:
    """Flush the files to disk. Some file systems report a full disk only then."""
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb+") as file:
            os.fsync(file.fileno())


def _delete(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def _ignoring_os_errors(action: Callable[[], object]) -> None:
    with suppress(OSError):
        action()
