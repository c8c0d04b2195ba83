"""The kinds of run folder, and the JSON record that describes each run."""

import json
import os
import platform
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, fields, is_dataclass
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError
from curvgraph.options import declared

Record = Mapping[str, Any]

FORMAT_VERSION = 1
UNFINISHED = "unfinished"
_OF_THE_DATA = "kind column size labels form other_columns template kept kept_checksum".split()
_LIBRARIES = ("curvgraph", "torch", "transformers", "numpy", "numba", "pillow")


@dataclass(frozen=True)
class Kind:
    """What one command writes."""

    record: str
    description: str
    # A pattern for the subfolders that fill while it runs, such as a Trainer's checkpoints.
    subfolders: str = ""
    end_key: str = "tables"  # only the record of a finished run has it

    def subfolders_in(self, folder: Path) -> list[Path]:
        return [path for path in folder.glob("*/") if re.fullmatch(self.subfolders, path.name)]


PROFILE = Kind("run.json", "a single profile")
COMPARISON = Kind("compare.json", "a comparison")
HISTORY = Kind("history.json", "a profile of checkpoints, each in its step-N", r"step-\d+")
FINETUNING = Kind(
    "finetune.json",
    "a fine-tuning run, with profiles in before and after",
    "model|before|after|change|checkpoints|control",
    "results",
)
PROBING = Kind("probe.json", "a probe run")
PROBE_COMPARISON = Kind("compare-probes.json", "a comparison of probe runs")
GROUPS = Kind("groups.json", "a comparison of groups")
ABLATION = Kind("ablation.json", "an ablation")
NETWORK = Kind("graph.json", "the curvature of a graph from a file")
_KINDS = (
    *(PROFILE, COMPARISON, GROUPS, ABLATION, HISTORY),
    *(FINETUNING, PROBING, PROBE_COMPARISON, NETWORK),
)


def library_versions(*others: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {n: version(n) for n in (*_LIBRARIES, *others)}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def described_profile(run: Record, name: str) -> dict[str, Any]:
    """What a comparison records of a profile."""
    keys = "model data inputs sources spec graph edges segment generate seed".split()
    keys += ["max_length", "token_limit"]
    return {"name": name} | {key: run.get(key) for key in keys}


def has_outcome(run: Record, column: str) -> bool:
    """Whether a profile's inputs have such a column that is ours, and not one of the user's."""
    return column in run.get("input_columns", ()) and column not in (run["data"].get("kept") or ())


def record_text(record: Record) -> str:
    return json.dumps({"format_version": FORMAT_VERSION, **record}, indent=2, default=repr) + "\n"


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        why = f"cannot be read ({error.strerror})" if isinstance(error, OSError) else ""
        raise CurvgraphError(
            f"{path} {why or 'is not valid JSON'}: restore it, or run the command again."
        ) from error


def find_record(folder: Path, kind: Kind) -> dict[str, Any] | None:
    """The record of a run of this kind, finished or not. None if there is none that can be read."""
    try:
        return _read(folder / kind.record)
    except CurvgraphError:
        return None


def finished_record(folder: Path, kind: Kind) -> dict[str, Any]:
    """Read the record of a finished run. Raises with what the folder holds instead."""
    if os.path.isfile(folder / kind.record):
        if kind.end_key in (record := _read(folder / kind.record)):
            return record
    elif other := next((own for own in _KINDS if os.path.exists(folder / own.record)), None):
        raise CurvgraphError(
            f"There is no {kind.record} in {folder}, which is {other.description}."
        )
    elif not os.path.exists(folder / UNFINISHED):
        raise CurvgraphError(
            f"{folder} is not a finished run (it has no {kind.record}): "
            "give a folder that curvgraph wrote."
        )
    raise CurvgraphError(f"{folder} is unfinished: repeat its command with --resume.")


def _read(path: Path) -> dict[str, Any]:
    record = read_json(path)
    number = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(number, int) and number > FORMAT_VERSION:
        raise CurvgraphError(
            f"{path.parent} has format {number}, and this curvgraph reads up to {FORMAT_VERSION}: "
            "upgrade curvgraph."
        )
    if not isinstance(number, int) or not isinstance(record.get("versions"), dict):
        raise CurvgraphError(f"{path} does not describe a curvgraph run: give another folder.")
    return dict(record)


def differences(first: Record, second: Record, keys: Iterable[str], of: str = "") -> list[str]:
    return [
        f"{of}{key} {first.get(key)} against {second.get(key)}"
        for key in keys
        if first.get(key) != second.get(key)
    ]


def option_differences(first: Record, second: Record, group: Any) -> list[str]:
    """List the recorded options that differ and may not. An older record may lack some."""
    found = []
    for own in fields(group):
        if is_dataclass(own.default):
            found += option_differences(first[own.name], second[own.name], own.default)
        elif own.name in second and not declared(own).may_change:
            formerly = declared(own).formerly or own.default
            found += differences({own.name: formerly, **first}, second, [own.name])
    return found


def weight_differences(first: Record, second: Record) -> list[str]:
    """Whether the model has changed. The first release's fine-tuning runs have no checksum."""
    if (model := first.get("model")) and model["checksum"] != second["model"]["checksum"]:
        return [f"the weights or the processor of {model['name']} have changed"]
    return []


def input_differences(first: Record, second: Record) -> list[str]:
    """List the differences in what the model was given, and in how it ran."""
    models = [
        run["model"] | {"dtype": run["model"].get("weights_dtype", run["model"]["dtype"])}
        for run in (first, second)
    ]
    of_model = differences(models[0], models[1], ["dtype", "attention"])
    return of_model + differences(first["data"], second["data"], _OF_THE_DATA, "the data's ")
