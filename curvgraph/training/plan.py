"""What a fine-tuning run records of itself, and what must be the same when it is resumed."""

import os
import zlib
from collections.abc import Iterable
from typing import Any

from curvgraph.config import FinetuneOptions
from curvgraph.inputs.loader import Input
from curvgraph.inputs.sources import checksum
from curvgraph.models.variants.base import Variant
from curvgraph.options import options_of
from curvgraph.paths import shown_path
from curvgraph.results.finetuning import FineTuning
from curvgraph.storage import records
from curvgraph.storage.records import Record
from curvgraph.storage.resuming import recorded_options
from curvgraph.training.preparation import Prepared
from curvgraph.training.targets import Targets
from curvgraph.training.trainer_setup import TaskTrainer

_NOT_RECORDED = ("out", "resume", "overwrite", "progress")


def name_of(given: Any) -> Any:
    """What a record says of a path, or of an object from Python."""
    given = given.folder if isinstance(given, FineTuning) else given
    if given is None or isinstance(given, str | os.PathLike):
        return given and shown_path(given)
    return shown_path(getattr(given, "name_or_path", None) or "") or f"a {type(given).__name__}"


def content_checksum(inputs: Iterable[Input]) -> str:
    return checksum("".join(own.checksum for own in inputs))


def describe_plan(
    prepared: Prepared, trainer: TaskTrainer, targets: Targets | None
) -> dict[str, Any]:
    options, arguments = prepared.options, trainer.args
    parts = (prepared.train.examples, prepared.held_out.examples)
    encoded = 0
    for own in prepared.inputs:
        ids = own.encoded.arguments.get("input_ids")
        content = own.name if ids is None else ids.tolist()
        encoded = zlib.crc32(repr((content, own.label)).encode(), encoded)
    return {
        "job": _job(options),
        "model": {"name": name_of(options.model), "checksum": prepared.checksum},
        "task": prepared.task,
        "revision": prepared.revision,
        "classes": prepared.classes,
        "steps": arguments.max_steps,
        "learning_rate": arguments.learning_rate,
        "head_learning_rate": trainer.head_rate,
        "targets": targets and targets.describe(),
        "data": {
            "train": len(prepared.train),
            "held_out": len(prepared.held_out),
            "checksum": encoded,
            "content": content_checksum(prepared.inputs),
            "processes": arguments.world_size,
        },
        "source": prepared.train.examples.loader.source.describe(),
        "skipped": [skip for part in parts for skip in part.skipped],
        "notes": prepared.notes,
        "versions": records.library_versions("accelerate"),
    }


def plan_differences(earlier: Record, plan: Record) -> list[str]:
    # Reading the stored options again gives them today's form.
    stored = {name: value for name, value in earlier["job"].items() if name in plan["job"]}
    job = _job(FinetuneOptions(**recorded_options(earlier, FinetuneOptions) | stored))
    found = records.option_differences(job, plan["job"], FinetuneOptions)
    found += records.differences(earlier["data"], plan["data"], ["processes"])
    if not found and records.differences(earlier["data"], plan["data"], earlier["data"]):
        found.append("the data has changed")
    if not found and plan["targets"] and "targets" in earlier:
        began, now = ([own["target"] for own in run["targets"]] for run in (earlier, plan))
        found += ["the target's profile has changed"] * (began != now)
    began, now = (run.get("followed", {}).get("content") for run in (earlier, plan))
    found += ["the task to follow has changed"] * (began != now)
    return found or records.weight_differences(earlier, plan)


def _job(options: FinetuneOptions) -> dict[str, Any]:
    job = {name: value for name, value in options_of(options).items() if name not in _NOT_RECORDED}
    if isinstance(variant := options.attention, Variant):
        job |= {"attention": variant.name, "attention_layers": variant.layers}
        job["attention_option"] = options_of(variant)
    job["attention_option"] = {k: str(v) for k, v in (job["attention_option"] or {}).items()}
    job["device"] = str(options.device or "auto")
    if isinstance(target := options.target, dict):  # JSON has no numbers as keys.
        job["target"] = ",".join(f"{layer}={value!r}" for layer, value in target.items())
    elif not isinstance(target, float | list):
        job["target"] = name_of(target)
    return job | {
        k: name_of(job[k])
        for k in ("model", "processor", "data", "eval_data", "follow", "measures", "attention")
    }
