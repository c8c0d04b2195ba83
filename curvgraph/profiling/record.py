"""What run.json says about a profile."""

import platform
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from typing import Any

import torch

from curvgraph.inputs.sources import ReadyBatches, Source, skip_note
from curvgraph.models.loading import Checkpoint
from curvgraph.profiling.profiler import Profiler

_LIBRARIES = ("curvgraph", "torch", "transformers", "numpy", "numba", "pillow")


def library_versions(*others: str) -> dict[str, str]:
    return {"python": platform.python_version()} | {n: version(n) for n in (*_LIBRARIES, *others)}


def describe_run(
    checkpoint: Checkpoint,
    source: Source | ReadyBatches,
    profiler: Profiler,
    skipped: list[dict[str, Any]],
    options: dict[str, Any],
) -> dict[str, Any]:
    model, settings = profiler.runner.model, profiler.settings
    truncated = sum(entry.truncated for entry in profiler.inputs)
    data: dict[str, Any] = {"kind": source.kind, "name": "ready batches"}
    notes = []
    if isinstance(source, Source):
        data |= {"name": source.table.name, "column": source.column, "size": source.table.size}
        notes += source.table.notes
        if len(source.positions) < source.table.size:
            notes.append(
                f"{len(source.positions)} of {source.table.size:,} inputs were drawn by the seed."
            )
    if truncated:
        notes.append(
            f"{truncated} of the texts had to be truncated to {options['max_length']} tokens."
        )
    if skipped:
        notes.append(skip_note(skipped))
    return {
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "model": {
            "name": checkpoint.name,
            "revision": checkpoint.commit(),
            "type": model.config.model_type,
            "class": type(model).__name__,
            "dtype": str(model.dtype).removeprefix("torch."),
            "device": str(model.device),
        },
        "data": data,
        **{name: value for name, value in asdict(settings).items() if name != "selection"},
        **asdict(settings.selection),
        **options,
        "inputs": {
            "profiled": len(profiler.inputs),
            "truncated": truncated,
            "skipped": len(skipped),
        },
        "skipped": skipped,
        "stacks": profiler.measurer.layouts,
        "left_out": {why: sorted(paths) for why, paths in asdict(profiler.left_out).items()},
        "notes": notes + _model_notes(profiler),
        "versions": library_versions(*(["GraphRicciCurvature"] if settings.graph == "grc" else [])),
    }


def _model_notes(profiler: Profiler) -> list[str]:
    notes = sorted(profiler.runner.notes)
    if profiler.left_out.cross_attention:
        notes.append("Cross-attention is left out: it is not a graph on one set of tokens.")
    if silent := sorted(profiler.left_out.without_softmax):
        notes.append(f"Attention modules that form no map are left out, such as {silent[0]}.")
    if profiler.runner.model.dtype in (torch.float16, torch.bfloat16):
        notes.append("The model ran in half precision, where maps vary with the batch size.")
    if edgeless := sum(not row["n_edges"] for row in profiler.results.samples):
        notes.append(f"{edgeless} maps have no edges and take no part in the curvature statistics.")
    return notes
