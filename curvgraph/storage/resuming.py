"""The options that a run began with, read from its record."""

from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from curvgraph.options import declared
from curvgraph.storage.records import HISTORY, PROFILE, UNFINISHED, Kind, Record, find_record


def recorded_options(record: Record, group: Any) -> dict[str, Any]:
    """The options of `group` that a record can give back, as keyword arguments."""
    stored = record.get("job", record)  # A fine-tuning run keeps its options apart.
    options = {}
    for field in fields(group):
        details = declared(field)
        value = stored.get(field.name, details.formerly)
        if value is None or details.given_again:
            continue
        default: Any = field.default
        options[field.name] = replace(default, **value) if isinstance(value, dict) else value
    return options


def resumed_options(kind: Kind, group: Any, given: Mapping[str, Any]) -> dict[str, Any]:
    """The options of the run that the `given` ones resume. Empty if they resume none."""
    if not (given.get("resume") and given.get("out")):
        return {}
    record = next(filter(None, _records_in(Path(given["out"]).expanduser(), kind)), None)
    return {} if record is None else recorded_options(record, group)


def _records_in(folder: Path, kind: Kind) -> Iterator[Record | None]:
    """Work in progress comes first, since it may be about to replace a finished run."""
    for place in (folder / UNFINISHED, folder):
        if kind is HISTORY:  # Its options are in the profiles of its steps.
            for step in sorted(HISTORY.subfolders_in(place)):
                yield from _records_in(step, PROFILE)
            if find_record(place, HISTORY):
                return
        else:
            yield find_record(place, kind)
