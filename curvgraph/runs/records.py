"""The typed record that describes a run, and the JSON file that stores it."""

import json
import os
import platform
from collections.abc import Iterable
from dataclasses import asdict
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any, Self

import pydantic

from curvgraph.errors import CurvgraphError
from curvgraph.kinds import KINDS, Kind
from curvgraph.notes import Note
from curvgraph.runs.commits import read_json
from curvgraph.runs.upgrade import FORMAT_VERSION, implied_record, upgrade

UNFINISHED = "unfinished"  # the subfolder for work in progress
_LIBRARIES = ("curvgraph", "torch", "transformers", "numpy", "numba", "pillow")

StoredRecord = dict[str, Any]  # a record as its JSON file has it


class RecordPart(pydantic.BaseModel):
    """A part of a record. A field that was never set is left out of the file."""

    model_config = pydantic.ConfigDict(frozen=True, populate_by_name=True)

    @classmethod
    def extending(cls, base: "RecordPart", **fields: Any) -> Self:
        """Make a record from the fields of `base` that this class takes, and further `fields`."""
        inherited = {name: value for name, value in base if name in base.model_fields_set}
        return cls(**inherited | fields)

    def changed(self, **fields: Any) -> Self:
        """Return a copy with these fields replaced."""
        return self.extending(self, **fields)

    def differences_in(self, other: Self, names: Iterable[str], owner: str = "") -> list[str]:
        """Describe those of the named fields that differ, as in "seed 0 against 1"."""
        differences = []
        for name in names:
            ours, theirs = getattr(self, name), getattr(other, name)
            if ours != theirs:
                differences.append(f"{owner}{name} {ours} against {theirs}")
        return differences


def stored_as(key: str, **details: Any) -> Any:
    """Declare a field whose key in the file is not its name."""
    return pydantic.Field(validation_alias=key, serialization_alias=key, **details)


class RunRecord(RecordPart):
    """What every run records. Each kind adds its own fields."""

    created: str
    notes: list[Note]
    versions: dict[str, str]
    # Each table's number of rows, by which a reader notices a file that was cut short. Only a
    # finished run has them.
    tables: dict[str, int | None] | None = None
    # The options and the columns that the release which began this run did not store.
    unrecorded: list[str] = pydantic.Field(default_factory=list)

    def stored(self) -> StoredRecord:
        """Return the record as its JSON file has it."""
        fields = self.model_dump(by_alias=True, exclude_unset=True, exclude={"notes"})
        fields["notes"] = [note.text for note in self.notes]
        fields["coded_notes"] = [asdict(note) for note in self.notes]
        return dict(
            json.loads(json.dumps({"format_version": FORMAT_VERSION} | fields, default=repr))
        )

    @classmethod
    def from_stored(cls, stored: StoredRecord, path: Path | str) -> Self:
        """Validate a stored record. `path` names its file in the error, if it is damaged."""
        fields = {
            key: value
            for key, value in stored.items()
            if key not in ("format_version", "coded_notes")
        }
        try:
            return cls.model_validate(fields | {"notes": stored.get("coded_notes")})
        except pydantic.ValidationError as error:
            fault = error.errors()[0]
            location = ".".join(map(str, fault["loc"]))
            raise _damaged(path, f"{location}: {fault['msg']}") from error

    def differences(self, earlier: Self) -> list[str]:
        """List why a run that began with the `earlier` plan cannot go on with this one."""
        return []


# A look-up searches every installed package.
_installed_version = cache(version)


def library_versions(*others: str) -> dict[str, str]:
    libraries = {name: _installed_version(name) for name in (*_LIBRARIES, *others)}
    return {"python": platform.python_version()} | libraries


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def record_text(stored: StoredRecord) -> str:
    return json.dumps(stored, indent=2) + "\n"


def is_finished(stored: StoredRecord) -> bool:
    return "tables" in stored


def find_record(folder: Path, kind: Kind) -> StoredRecord | None:
    """Read the record of a run of this kind, finished or not. Return None if none can be read."""
    try:
        return _read_record(folder / kind.record_file)
    except CurvgraphError:
        return None


def finished_record(folder: Path, kind: Kind) -> StoredRecord:
    """Read the record of a finished run, or raise an error that says what the folder holds."""
    if os.path.isfile(folder / kind.record_file):
        stored = _read_record(folder / kind.record_file)
        if is_finished(stored):
            return stored
    elif other_kind := kind_in(folder):
        raise CurvgraphError(
            f"There is no {kind.record_file} in {folder}, which is {other_kind.description}."
        )
    elif not os.path.exists(folder / UNFINISHED):
        raise not_a_run(folder, f"it has no {kind.record_file}")
    raise unfinished_run(folder)


def kind_in(folder: Path) -> Kind | None:
    """Return the kind of run whose record the folder holds."""
    return next((kind for name, kind in KINDS.items() if os.path.exists(folder / name)), None)


def not_a_run(folder: Path, reason: str) -> CurvgraphError:
    return CurvgraphError(
        f"{folder} is not a finished run ({reason}): give a folder that curvgraph wrote."
    )


def unfinished_run(folder: Path) -> CurvgraphError:
    return CurvgraphError(f"{folder} is unfinished: repeat its command with --resume.")


def _read_record(path: Path) -> StoredRecord:
    stored = implied_record(path) or read_json(path)
    format_version = stored.get("format_version") if isinstance(stored, dict) else None
    if isinstance(format_version, int) and format_version > FORMAT_VERSION:
        raise CurvgraphError(
            f"{path.parent} has format {format_version}, and this curvgraph reads up to "
            f"{FORMAT_VERSION}: upgrade curvgraph."
        )
    if not isinstance(format_version, int) or not isinstance(stored.get("versions"), dict):
        raise CurvgraphError(f"{path} does not describe a curvgraph run: give another folder.")
    try:
        return upgrade(stored, path.name, path.parent)
    except (LookupError, TypeError, AttributeError) as error:
        raise _damaged(path, f"{type(error).__name__}: {error}") from error


def _damaged(path: Path | str, fault: str) -> CurvgraphError:
    return CurvgraphError(f"{path} is damaged ({fault}): restore it, or run the command again.")
