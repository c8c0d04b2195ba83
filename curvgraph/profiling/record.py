"""What run.json says about a profile."""

from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from curvgraph.inputs.sources import ReadyBatches, Source, skip_note, truncation_note
from curvgraph.models.describing import describe_model
from curvgraph.models.loading import Checkpoint
from curvgraph.profiling.journal import Reader
from curvgraph.profiling.settings import Settings
from curvgraph.reporting.records import library_versions, now

# True of most maps of BERT, GPT-2 and SmolLM2, and of fewer in ViT and DINOv2.
_HAS_SINK = "sink_mass - 1.0 / n_tokens > 0.2"


def describe_plan(
    checkpoint: Checkpoint,
    loaded: Any,
    processor: Any,
    source: Source | ReadyBatches,
    settings: Settings,
    options: Mapping[str, Any],
) -> dict[str, Any]:
    """All that is known before the first input."""
    return {
        "created": now(),
        "model": describe_model(checkpoint, loaded, processor),
        "data": source.describe(),
        **{name: value for name, value in asdict(settings).items() if name != "selection"},
        **asdict(settings.selection),
        **options,
        "notes": source.notes(),
        "versions": library_versions(*(["GraphRicciCurvature"] if settings.graph == "grc" else [])),
    }


def describe_run(
    plan: Mapping[str, Any], journal: Reader, skipped: list[dict[str, Any]]
) -> dict[str, Any]:
    notes = list(plan["notes"])
    if truncated := journal.total("inputs", "truncated"):
        notes.append(truncation_note(truncated, plan["max_length"]))
    if skipped:
        notes.append(skip_note(skipped))
    stacks: dict[str, Any] = {}
    left_out: dict[str, list[str]] = {}
    for facts in journal.documents("facts"):
        notes += [note for note in facts["notes"] if note not in notes]
        stacks |= {name: layout for name, layout in facts["stacks"].items() if name not in stacks}
        for why, paths in facts["left_out"].items():
            left_out[why] = sorted({*paths, *left_out.get(why, ())})
    if edgeless := journal.total("maps", "n_edges = 0"):
        notes.append(f"{edgeless} maps have no edges and take no part in the curvature statistics.")
    if _has_sinks(plan, journal, stacks):
        notes.append(
            "In most maps one token draws much of the attention, which raises curvature. "
            "--drop-special shows the heads without the special tokens."
        )
    counts = {"profiled": journal.total("inputs"), "truncated": truncated, "skipped": len(skipped)}
    return {
        **plan,
        "inputs": counts,
        "skipped": skipped,
        "stacks": stacks,
        "left_out": left_out,
        "notes": notes,
    }


def _has_sinks(plan: Mapping[str, Any], journal: Reader, stacks: Mapping[str, Any]) -> bool:
    if plan["spec"]["drop_special"] or not any(layout["special"] for layout in stacks.values()):
        return False
    sinks = journal.total("maps", _HAS_SINK)
    return plan["graph"] == "attention" and sinks > journal.total("maps") / 2
