"""Where a run's model and data lie, for the commands that read them again.

Users pass a run's folder on, so it holds only the last part of an absolute path. The whole paths
are kept in the user's cache instead, under a checksum of the run's record.
"""

import hashlib
import json
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from curvgraph.kinds import Kind

_OPTIONS_WITH_PATHS = ("model", "processor", "data", "eval_data")


def remember_locations(options: Any, folder: Path, kind: Kind) -> None:
    """Note the local paths among the options of the finished run in `folder`."""
    given = {name: getattr(options, name, None) for name in _OPTIONS_WITH_PATHS}
    paths = {
        name: os.path.abspath(os.path.expanduser(path))
        for name, path in given.items()
        if isinstance(path, str | os.PathLike) and os.path.exists(os.path.expanduser(path))
    }
    if paths:
        with suppress(OSError):  # Without a cache, the user is asked for the paths.
            file = _file_of(folder, kind)
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(paths))


def recalled_locations(folder: Path, kind: Kind) -> dict[str, Path]:
    """Return, by their options, the noted paths of a run that still exist."""
    try:
        paths = json.loads(_file_of(folder, kind).read_bytes())
    except (OSError, ValueError):
        return {}
    return {name: Path(path) for name, path in paths.items() if os.path.exists(path)}


def _cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "curvgraph")


def _file_of(folder: Path, kind: Kind) -> Path:
    checksum = hashlib.sha256((folder / kind.record_file).read_bytes()).hexdigest()
    return _cache_folder() / "locations" / f"{checksum[:32]}.json"
