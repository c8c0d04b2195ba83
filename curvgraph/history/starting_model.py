"""The model that a fine-tuning run started from, which is step 0 of its history."""

import os
from pathlib import Path
from typing import Any

from curvgraph.history.options import HistoryOptions
from curvgraph.kinds import KINDS
from curvgraph.models.checkpoints import is_model_folder
from curvgraph.runs.locations import recalled_locations
from curvgraph.runs.records import find_record

_VARIANT_OPTIONS = ("attention", "attention_option", "attention_layers")


def find_starting_model(options: HistoryOptions) -> dict[str, Any] | None:
    """Return the arguments with which `profile` loads that model, if it can still be had."""
    if not isinstance(options.checkpoints, str | os.PathLike):
        return None
    folder, kind = Path(options.checkpoints).expanduser(), KINDS["finetune.json"]
    record = find_record(folder, kind)
    if record is None or record["job"].get("from_scratch"):
        return None
    job, locations = record["job"], recalled_locations(folder, kind)
    model = locations.get("model", job["model"])
    # Only a model from the hub has a revision.
    if not (record["revision"] or is_model_folder(Path(model))):
        return None
    arguments = {"model": model, "revision": record["revision"]}
    # Only a language model starts with the head that its labels can be scored on.
    if not record["task"].endswith("-lm"):
        arguments["label_column"] = "none"
    if job.get("processor") and options.processor is None:
        arguments["processor"] = locations.get("processor", job["processor"])
    if options.attention is None:
        arguments |= {name: job[name] for name in _VARIANT_OPTIONS if job.get(name) is not None}
    return arguments
