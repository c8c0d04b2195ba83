"""Telling whether two records describe the same measurement."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from curvgraph.errors import CurvgraphError

Record = Mapping[str, Any]

_OPTIONS = ("edges", "seed", "layers", "heads", "limit", "max_length", "save_edges", "examples")


def graph_differences(first: Record, second: Record) -> list[str]:
    return _differences(first["spec"], second["spec"], first["spec"]) + _differences(
        first, second, ["graph"]
    )


def option_differences(first: Record, second: Record) -> list[str]:
    return (
        graph_differences(first, second)
        + _differences(first, second, _OPTIONS)
        + _differences(first["model"], second["model"], ["dtype", "attention"])
        + _differences(first["data"], second["data"], ["kind", "column", "size"], "the data's ")
    )


def require_same_profile(earlier: Record, now: Record, folder: Path) -> None:
    found = option_differences(earlier, now)
    if not found and earlier["model"]["checksum"] != now["model"]["checksum"]:
        found = [f"the weights or the processor are not those of {earlier['model']['name']} then"]
    if found:
        raise CurvgraphError(
            f"The run in {folder} began differently ({'; '.join(found)}): "
            "resume it as it began, or pass --overwrite."
        )


def _differences(first: Record, second: Record, keys: Iterable[str], of: str = "") -> list[str]:
    return [
        f"{of}{key} {first.get(key)} against {second.get(key)}"
        for key in keys
        if first.get(key) != second.get(key)
    ]
