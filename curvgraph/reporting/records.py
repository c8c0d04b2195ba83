"""What every record says about how it was made, and where two of them differ."""

import platform
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

Record = Mapping[str, Any]

_LIBRARIES = ("curvgraph", "torch", "transformers", "numpy", "numba", "pillow")


def library_versions(*others: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {n: version(n) for n in (*_LIBRARIES, *others)}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def differences(first: Record, second: Record, keys: Iterable[str], of: str = "") -> list[str]:
    return [
        f"{of}{key} {first.get(key)} against {second.get(key)}"
        for key in keys
        if first.get(key) != second.get(key)
    ]


def input_differences(first: Record, second: Record) -> list[str]:
    """In what the model was given, and in how it ran."""
    of_data = ("kind", "column", "size", "labels")
    return (
        differences(first, second, ["seed", "limit", "max_length"])
        + differences(first["model"], second["model"], ["dtype", "attention"])
        + differences(first["data"], second["data"], of_data, "the data's ")
    )
