"""Where runs go, and writing files so that nothing is lost or left looking complete."""

import json
import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.schema import FORMAT_VERSION

RUN_FILE = "run.json"


def default_folder(model: str) -> Path:
    stem = re.sub(r"[^\w.-]+", "-", Path(model).resolve().name).strip(".-") or "model"
    name = f"{stem}-{datetime.now():%Y%m%d-%H%M%S}"
    folders = (Path("reports", f"{name}-{k}" if k > 1 else name) for k in count(1))
    return next(folder for folder in folders if not folder.exists())


def is_new_folder(folder: Path) -> bool:
    """Whether the folder is absent or empty. Raises if it cannot be written."""
    nearest = next(path for path in (folder, *folder.absolute().parents) if os.path.lexists(path))
    if not nearest.is_dir():
        raise CurvgraphError(f"{nearest} is not a folder: choose another place with --out.")
    with staging(nearest, folder):
        pass
    return nearest != folder or all(path.name.startswith(".") for path in folder.iterdir())


def require_free_folder(folder: Path, overwrite: bool) -> None:
    """Refuse a folder that cannot take a profile. Call it before the work as well as after."""
    if is_new_folder(folder):
        return
    if not _holds_run(folder):
        raise CurvgraphError(
            f"{folder} holds files that are not a run: choose a new or empty folder."
        )
    if not overwrite:
        raise CurvgraphError(
            f"{folder} already holds a run: choose another folder, or pass --overwrite "
            "(overwrite=True in Python)."
        )


def _holds_run(folder: Path) -> bool:
    try:
        return bool(read_run_file(folder))
    except CurvgraphError:
        return False


@contextmanager
def staging(folder: Path, destination: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which finished files can be moved atomically."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".writing-", dir=folder) as path:
            yield Path(path)
    except OSError as error:
        raise CurvgraphError(
            f"{destination} cannot be written ({error.strerror or error}): "
            "free some space, or choose another place with --out."
        ) from error


def read_run_file(folder: Path) -> dict[str, Any]:
    path = folder / RUN_FILE
    try:
        run = json.loads(path.read_bytes())
    except OSError as error:
        raise CurvgraphError(
            f"{folder} is not a finished run ({RUN_FILE}: {error.strerror}): "
            "give a folder that `curvgraph profile` wrote."
        ) from error
    except ValueError as error:
        raise CurvgraphError(f"{path} is not valid JSON: restore it, or profile again.") from error
    version = run.get("format_version") if isinstance(run, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CurvgraphError(
            f"{folder} has format {version}, and this curvgraph reads up to {FORMAT_VERSION}: "
            "upgrade curvgraph."
        )
    if not isinstance(version, int) or not isinstance(run.get("tables"), dict):
        raise CurvgraphError(f"{path} does not describe a curvgraph run: give another folder.")
    return dict(run)
