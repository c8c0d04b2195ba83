"""What every record says about how it was made."""

import platform
from datetime import UTC, datetime
from importlib.metadata import version

_LIBRARIES = ("curvgraph", "torch", "transformers", "numpy", "numba", "pillow")


def library_versions(*others: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {n: version(n) for n in (*_LIBRARIES, *others)}


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")
