"""The limits on a record's size, on columns and on nesting. docs/files.md states them."""

from typing import Any

from curvgraph.errors import CurvgraphError

MAX_RECORD_BYTES = 16_000_000
RECORD_LIMIT = "16 MB a record"
MAX_RECORD_LINES = 100_000
MAX_COLUMNS = 20_000
MAX_NESTING = 100


def is_too_long(text: str) -> bool:
    # A character has at most 4 bytes, so a short text need not be encoded.
    return (
        4 * len(text) > MAX_RECORD_BYTES and len(text.encode(errors="replace")) > MAX_RECORD_BYTES
    )


def is_too_deep(value: Any) -> bool:
    """Whether lists and records are nested in the value beyond the limit."""
    level = [value]
    for _ in range(MAX_NESTING + 1):
        containers = [item for item in level if isinstance(item, (dict, list))]
        if not containers:
            return False
        level = [
            item
            for container in containers
            for item in (container.values() if isinstance(container, dict) else container)
        ]
    return True


def record_too_long(which: str) -> CurvgraphError:
    return CurvgraphError(
        f"{which} is longer than the limit of {RECORD_LIMIT}: split it into shorter texts."
    )


def too_many_columns(which: str) -> CurvgraphError:
    return CurvgraphError(
        f"{which} has more than the limit of {MAX_COLUMNS:,} columns: keep those that you need."
    )


def too_deep(which: str) -> CurvgraphError:
    return CurvgraphError(
        f"{which} is nested deeper than the limit of {MAX_NESTING} levels: remove that field."
    )
