"""Where runs go, and writing files so that nothing is lost or left looking complete."""

import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from itertools import count
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.schema import FORMAT_VERSION

RUN_FILE = "run.json"
COMPARISON_FILE = "compare.json"
HISTORY_FILE = "history.json"
FINETUNE_FILE = "finetune.json"
PROBE_FILE = "probe.json"
PROBE_COMPARISON_FILE = "compare-probes.json"
UNFINISHED = "unfinished"

_STAGE = ".writing-"
_OTHER_KINDS = {
    RUN_FILE: "is a single profile",
    COMPARISON_FILE: "is a comparison",
    HISTORY_FILE: "is a profile of checkpoints, with a profile in each step-N",
    FINETUNE_FILE: "is a fine-tuning run, with profiles in before and after",
    PROBE_FILE: "is a probe run",
    PROBE_COMPARISON_FILE: "is a comparison of probe runs",
    UNFINISHED: "is unfinished: repeat its command with --resume",
}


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


def require_free_folder(folder: Path, record_file: str, overwrite: bool) -> None:
    """Refuse a folder that cannot take a result. Call it before the work as well as after."""
    if is_new_folder(folder):
        return
    for file, kind in ((RUN_FILE, "profile"), (PROBE_FILE, "probe run")):
        if (folder / UNFINISHED / file).is_file():
            raise CurvgraphError(f"{folder} holds an unfinished {kind}: choose another folder.")
    if not holds_record(folder, record_file):
        raise CurvgraphError(
            f"{folder} holds files that are not a run of this kind: choose a new or empty folder."
        )
    if not overwrite:
        raise CurvgraphError(
            f"{folder} already holds a run: choose another folder, or pass --overwrite "
            "(overwrite=True in Python)."
        )


def refuse_both(resume: bool, overwrite: bool) -> None:
    if resume and overwrite:
        raise CurvgraphError("Both --resume and --overwrite are given: keep one.")


def holds_record(folder: Path, record_file: str) -> bool:
    try:
        return bool(read_record(folder, record_file))
    except CurvgraphError:
        return False


@contextmanager
def staging(folder: Path, destination: Path) -> Iterator[Path]:
    """A hidden folder inside `folder`, from which finished files can be moved atomically."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=_STAGE, dir=folder) as path:
            yield Path(path)
    except OSError as error:
        raise CurvgraphError(
            f"{destination} cannot be written ({error.strerror or error}): "
            "free some space, or choose another place with --out."
        ) from error


def remove_stages(folder: Path) -> None:
    """A process that was killed while it wrote leaves its stage behind."""
    for stage in folder.glob(f"{_STAGE}*"):
        shutil.rmtree(stage, ignore_errors=True)


def move_into(
    folder: Path, stage: Path, record_file: str | None = None, outdated: Iterable[str] = ()
) -> None:
    """Move a stage's files. The record goes first and comes last: with it, a folder is whole."""
    files = sorted(path.relative_to(stage) for path in stage.rglob("*") if path.is_file())
    for file in files:
        with (stage / file).open("rb+") as written:  # Some file systems report a full disk late.
            os.fsync(written.fileno())
        (folder / file).parent.mkdir(exist_ok=True)
    for name in filter(None, (record_file, *outdated)):
        (folder / name).unlink(missing_ok=True)
    for file in sorted(files, key=lambda file: str(file) == record_file):
        (stage / file).replace(folder / file)


def write_json(path: Path, content: Any) -> None:
    path.write_text(json.dumps(content, indent=2) + "\n")


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        why = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else ""
        raise CurvgraphError(
            f"{path} {why or 'is not valid JSON'}: restore it, or run the command again."
        ) from error


def read_record(folder: Path, record_file: str) -> dict[str, Any]:
    path = folder / record_file
    if not os.path.isfile(path):
        for name, description in _OTHER_KINDS.items():
            if os.path.exists(folder / name):
                raise CurvgraphError(f"There is no {record_file} in {folder}, which {description}.")
        raise CurvgraphError(
            f"{folder} is not a finished run (it has no {record_file}): "
            "give a folder that curvgraph wrote."
        )
    record = read_json(path)
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise CurvgraphError(
            f"{folder} has format {version}, and this curvgraph reads up to {FORMAT_VERSION}: "
            "upgrade curvgraph."
        )
    if not isinstance(version, int) or not isinstance(record.get("versions"), dict):
        raise CurvgraphError(f"{path} does not describe a curvgraph run: give another folder.")
    return dict(record)
