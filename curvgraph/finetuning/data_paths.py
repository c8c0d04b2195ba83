"""Where a fine-tuning run's data lies, so that `--follow` can read it again.

The run's record gets passed on, so it has only the last part of an absolute path. The way from the
run's folder to that data is kept in a hidden file beside it.
"""

import json
import os
from pathlib import Path

from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.runs.commits import read_json, replace_file

_FILE = ".data-paths.json"


def save_data_paths(options: FinetuneOptions, folder: Path) -> None:
    given = {"data": options.data, "eval_data": options.eval_data}
    paths = {
        name: os.path.relpath(os.path.realpath(path), folder.resolve())
        for name, path in given.items()
        if isinstance(path, str | os.PathLike) and os.path.isabs(path)
    }
    (folder / _FILE).unlink(missing_ok=True)
    if paths:
        replace_file(folder / _FILE, lambda file: file.write(json.dumps(paths).encode()))


def load_data_paths(folder: Path) -> dict[str, Path]:
    """The paths that still lead to something. A folder that was moved has none."""
    paths = read_json(folder / _FILE) if (folder / _FILE).exists() else {}
    return {
        name: (folder / path).resolve() for name, path in paths.items() if (folder / path).exists()
    }
