"""How records and pages name files. They get passed on, so they hold no absolute path."""

import os
from pathlib import Path


def shown_path(path: str | os.PathLike[str]) -> str:
    """A relative path or a hub name as it is, and of an absolute path only the last part."""
    return Path(path).name if os.path.isabs(path) else os.fspath(path)
