"""How records and pages name files. They get passed on, so they hold no absolute path."""

import os
from pathlib import Path
from typing import Any


def shown_path(path: str | os.PathLike[str]) -> str:
    """Shorten an absolute path to its last part. A relative path or a hub name stays as it is."""
    return Path(path).name if os.path.isabs(path) else os.fspath(path)


def shown_name(path_or_object: Any) -> str:
    """Return a record's name for a path, or for a Python object such as a model or a result."""
    if isinstance(path_or_object, str | os.PathLike):
        return shown_path(path_or_object)
    for attribute in ("name_or_path", "folder"):
        location = getattr(path_or_object, attribute, None)
        if isinstance(location, str | os.PathLike) and location:
            return shown_path(location)
    return f"a {type(path_or_object).__name__}"
