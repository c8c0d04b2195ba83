"""Where a fine-tuning run's data lies, so that `--follow` can read it again.

Users share a run's record, so it holds only the last part of an absolute path. The relative path
from the run's folder to that data is kept in a hidden file beside the record.
"""

import json
import os
from pathlib import Path

from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.runs.commits import read_json, replace_file

_PATHS_FILE = ".data-paths.json"


def save_data_paths(options: FinetuneOptions, folder: Path) -> None:
    """Store the data's absolute paths as paths relative to the run's folder."""
    data_options = {"data": options.data, "eval_data": options.eval_data}
    paths = {
        name: os.path.relpath(os.path.realpath(path), folder.resolve())
        for name, path in data_options.items()
        if isinstance(path, str | os.PathLike) and os.path.isabs(path)
    }
    (folder / _PATHS_FILE).unlink(missing_ok=True)
    if paths:
        replace_file(folder / _PATHS_FILE, lambda file: file.write(json.dumps(paths).encode()))


def load_data_paths(folder: Path) -> dict[str, Path]:
    """Return the stored paths that still exist. A run whose folder was moved has none."""
    paths = read_json(folder / _PATHS_FILE) if (folder / _PATHS_FILE).exists() else {}
    return {
        name: (folder / path).resolve() for name, path in paths.items() if (folder / path).exists()
    }
