"""Finding the checkpoints of a training run, and their steps. This imports no torch."""

import json
import os
import re
from collections.abc import Iterable
from pathlib import Path

from curvgraph.errors import CurvgraphError

_MODEL_FILES = ("config.json", "adapter_config.json")


def complete_checkpoints(folder: Path) -> list[Path]:
    """List the complete checkpoints by step. The Trainer writes its state file last."""
    path_of_step = {_saved_step(path): path for path in folder.glob("checkpoint-*")}
    steps = sorted(step for step in path_of_step if step is not None)
    return [path_of_step[step] for step in steps]


def checkpoints_in(folder: Path) -> list[Path]:
    """List the checkpoints in the folder of a Trainer or of a fine-tuning run."""
    for parent in filter(os.path.isdir, (folder, folder / "checkpoints")):
        checkpoints = complete_checkpoints(parent)
        if not checkpoints:
            checkpoints = [path for path in parent.glob("checkpoint-*") if is_model_folder(path)]
        if checkpoints:
            return checkpoints
    return []


def is_model_folder(folder: Path) -> bool:
    return any(os.path.isfile(folder / name) for name in _MODEL_FILES)


def by_step(folders: Iterable[Path]) -> dict[int, Path]:
    """Key checkpoints by step, in order. A step is read from the trainer state, or the name."""
    folder_of_step: dict[int, Path] = {}
    for folder in folders:
        step = _saved_step(folder)
        if step is None:
            trailing_digits = re.search(r"\d+$", folder.resolve().name)
            if trailing_digits:
                step = int(trailing_digits.group())
        if step is None or not is_model_folder(folder):
            raise CurvgraphError(
                f"{folder} is not a checkpoint with a step: give folders such as checkpoint-500 "
                "of one training run, or profile each model on its own and compare them. Texts "
                "go after --text, and files after --data."
            )
        if step in folder_of_step:
            raise CurvgraphError(
                f"{folder_of_step[step]} and {folder} are both step {step}: keep one."
            )
        folder_of_step[step] = folder
    return dict(sorted(folder_of_step.items()))


def _saved_step(folder: Path) -> int | None:
    try:
        return int(json.loads((folder / "trainer_state.json").read_bytes())["global_step"])
    except (OSError, ValueError, KeyError, TypeError):
        return None
