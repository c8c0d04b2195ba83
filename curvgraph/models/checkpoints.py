"""Finding the checkpoints of a training run, and their steps. This imports no torch."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from curvgraph.errors import CurvgraphError

_MODEL_FILES = ("config.json", "adapter_config.json")


def whole_checkpoints(folder: Path) -> list[Path]:
    """List the complete checkpoints by step. The Trainer writes its state file last."""
    found = {_saved_step(path): path for path in folder.glob("checkpoint-*")}
    return [found[step] for step in sorted(step for step in found if step is not None)]


def checkpoints_in(folder: Path) -> list[Path]:
    """The checkpoints in the folder of a Trainer or of a fine-tuning run."""
    for place in filter(os.path.isdir, (folder, folder / "checkpoints")):
        if found := whole_checkpoints(place):
            return found
        if found := [path for path in place.glob("checkpoint-*") if is_model_folder(path)]:
            return found
    return []


def is_model_folder(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _MODEL_FILES)


def by_step(folders: Iterable[Path]) -> dict[int, Path]:
    found: dict[int, Path] = {}
    for folder in folders:
        step = _saved_step(folder)
        if step is None and (number := re.search(r"\d+$", folder.resolve().name)):
            step = int(number[0])
        if step is None or not is_model_folder(folder):
            raise CurvgraphError(
                f"{folder} is not a checkpoint with a step: give folders such as checkpoint-500 "
                "of one training run, or profile each model on its own and compare them. Texts "
                "go after --text, and files after --data."
            )
        if step in found:
            raise CurvgraphError(f"{found[step]} and {folder} are both step {step}: keep one.")
        found[step] = folder
    return dict(sorted(found.items()))


def _saved_step(folder: Path) -> int | None:
    try:
        return int(json.loads((folder / "trainer_state.json").read_bytes())["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
