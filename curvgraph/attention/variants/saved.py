"""The file that records a saved model's variant."""

import json
import os
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from torch import nn

from curvgraph.errors import reraise_as_user_error
from curvgraph.models.hub import hub_errors, optional_file
from curvgraph.models.loading import Checkpoint, open_checkpoint

# This key of config.json tells a model that needs the variant's file from one that never had it.
CONFIG_KEY = "curvgraph_attention"
_FILE = "attention.json"
_FORMAT_VERSION = 1


def write_variant(description: dict[str, Any], learned: nn.ParameterDict, folder: Path) -> None:
    learned_lists = {key: parameter.tolist() for key, parameter in learned.items()}
    with reraise_as_user_error(
        f"The options of {description['name']} cannot be saved", "use numbers and text"
    ):
        text = json.dumps(
            {"format_version": _FORMAT_VERSION, **description, "learned": learned_lists}
        )
    folder.mkdir(parents=True, exist_ok=True)
    (folder / _FILE).write_text(text + "\n")


def saved_record(model: Any) -> dict[str, Any] | None:
    """Read the record of the variant that a model was saved with, or None if it has none."""
    checkpoint = model if isinstance(model, Checkpoint) else open_checkpoint(model)
    return _fetch_record(checkpoint.name, checkpoint.revision) if saved_name(checkpoint) else None


def saved_name(checkpoint: Checkpoint) -> str | None:
    """Name the variant that a model was saved with.

    A full model has that name in its config. An adapter has it only in the variant's file.
    """
    if checkpoint.adapter_base:
        path = optional_file(checkpoint.name, _FILE, checkpoint.revision)
        if path is not None:
            return str(_read_record(path)["name"])
    return getattr(checkpoint.config, CONFIG_KEY, None)


def restore_learned(learned: nn.ParameterDict, folder: str) -> None:
    """Load a variant's parameters in place, since an optimizer may already hold them."""
    if len(learned):
        learned.load_state_dict(_read_record(Path(folder, _FILE))["learned"].state_dict())


def _fetch_record(name: str, revision: str | None) -> dict[str, Any]:
    """Read the variant's record from a folder, or download it from the hub."""
    path = Path(name, _FILE)
    if not os.path.isdir(name):
        with _explaining_failure(path), hub_errors(name, revision):
            path = Path(hf_hub_download(name, _FILE, revision=revision))
    return _read_record(path)


def _read_record(path: Path) -> dict[str, Any]:
    with _explaining_failure(path):
        record = dict(json.loads(path.read_bytes()))
        if record["format_version"] > _FORMAT_VERSION:
            raise ValueError("it is from a later curvgraph")
        return {
            "name": str(record["name"]),
            "layers": record["layers"],
            "options": dict(record["options"]),
            "learned": nn.ParameterDict(
                {
                    key: torch.tensor(values, dtype=torch.float32)
                    for key, values in record["learned"].items()
                }
            ),
        }


def _explaining_failure(path: Path) -> AbstractContextManager[None]:
    problem = f"The model was saved with an attention variant, but {path} cannot be read"
    return reraise_as_user_error(
        problem, "restore it, or pass --attention none for plain attention"
    )
