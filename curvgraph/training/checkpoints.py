"""Finding the checkpoint to continue from."""

import json
from pathlib import Path


def latest_checkpoint(folder: Path) -> Path | None:
    """The Trainer writes its state last, so a checkpoint that was cut short is passed over."""
    whole = {}
    for path in folder.glob("checkpoint-*/trainer_state.json"):
        try:
            whole[json.loads(path.read_bytes())["global_step"]] = path.parent
        except (ValueError, KeyError):
            continue
    return whole[max(whole)] if whole else None
