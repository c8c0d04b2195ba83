"""How records and pages name files. They get passed on, so they hold no absolute path."""

import os
from pathlib import Path
from typing import Any


def shown_path(path: str | os.PathLike[str]) -> str:
    """A relative path or a hub name as it is, and of an absolute path only the last part."""
    return Path(path).name if os.path.isabs(path) else os.fspath(path)


def shown_name(given: Any) -> str:
    """What a record says of a path, or of an object from Python such as a model or a result."""
    if isinstance(given, str | os.PathLike):
        return shown_path(given)
    for attribute in ("name_or_path", "folder"):
        location = getattr(given, attribute, None)
        if isinstance(location, str | os.PathLike) and location:
            return shown_path(location)
    return f"a {type(given).__name__}"
