"""Building the record of a finished profile, with its notes, from its plan and its journal."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from curvgraph.inputs.loader import data_notes
from curvgraph.inputs.related import describe_sources
from curvgraph.measures.registry import MEASURES
from curvgraph.notes import Note, warning
from curvgraph.profiling.answer import SINKS_REMEDY
from curvgraph.profiling.outcomes import Details, score_notes
from curvgraph.profiling.record import (
    MAPS_WITHOUT_EDGES,
    SINKS,
    ProfiledCounts,
    ProfilePlan,
    ProfileRecord,
    StackLayout,
    describe_layers_without_maps,
)
from curvgraph.runs.journal import Journal

# This SQL condition holds for most maps of BERT, GPT-2 and SmolLM2, and fewer of ViT and DINOv2.
_HAS_SINK = "sink_mass - 1.0 / n_tokens > 0.2"


def finish_record(
    journal: Journal,
    plan: ProfilePlan,
    details: Callable[[], Iterable[Details]],
    skipped: list[Any],
    layer_rows: Sequence[Mapping[str, Any]],
    sources: pd.Series,
) -> ProfileRecord:
    """Build the record of the finished run.

    `details` yields each input's details, and `layer_rows` are the rows of layers.csv.
    """
    truncated = journal.total("inputs", "truncated")
    remarks = (
        remark
        for input_details in journal.documents("details")
        for remark in input_details["remarks"]
    )
    notes = [
        *plan.notes,
        *data_notes(truncated, plan.token_limit, skipped, remarks, may_quote=plan.examples > 0),
        *describe_sources(sources),
    ]
    if plan.has_outcome("correct"):
        notes += score_notes(plan.data.labels, details())
    # Facts are what only a forward pass shows. Each batch that showed something new stored them.
    facts_by_batch = list(journal.documents("facts"))
    stacks = _stack_layouts(facts_by_batch)
    notes += dict.fromkeys(Note(**note) for facts in facts_by_batch for note in facts["notes"])
    notes += describe_layers_without_maps(stacks)
    notes += _notes_on_gaps(journal, plan, stacks, layer_rows)
    if _has_sinks(journal, plan, stacks):
        text = "In most maps one token draws much of the attention, which raises curvature."
        notes.append(Note(SINKS, f"{text} {SINKS_REMEDY}"))
    return ProfileRecord.extending(
        plan,
        # Autocast shows only while the model runs.
        model=plan.model.changed(dtype=facts_by_batch[-1]["dtype"]),
        inputs=ProfiledCounts(
            used=journal.total("inputs"), truncated=truncated, skipped=len(skipped)
        ),
        sources=int(sources.nunique()),
        skipped=skipped,
        stacks=stacks,
        left_out={
            reason: sorted({path for facts in facts_by_batch for path in facts["left_out"][reason]})
            for reason in facts_by_batch[0]["left_out"]
        },
        notes=notes,
    )


def _stack_layouts(facts_by_batch: Sequence[Mapping[str, Any]]) -> dict[str, StackLayout]:
    """Each stack's first graph, with the layers of the latest batch that ran the stack."""
    stacks: dict[str, StackLayout] = {}
    for facts in facts_by_batch:
        for name, layout in facts["stacks"].items():
            if name not in stacks:
                stacks[name] = StackLayout(**layout)
            elif layout["heads"]:
                stacks[name] = stacks[name].changed(
                    **{key: layout[key] for key in ("depth", "layers", "heads")}
                )
    return stacks


def _notes_on_gaps(
    journal: Journal,
    plan: ProfilePlan,
    stacks: Iterable[str],
    layer_rows: Sequence[Mapping[str, Any]],
) -> Iterator[Note]:
    """Notes on the stacks, maps and measures that have no numbers."""
    measured_stacks = {row["stack"] for row in layer_rows}
    for stack in stacks:
        if plan.segment and stack not in measured_stacks:
            yield warning(
                "stack-left-out", f"The {stack} stack is left out: the segment has no tokens in it."
            )
    if edgeless := journal.total("maps", "n_edges = 0"):
        text = f"{edgeless} maps have no edges and take no part in the curvature statistics."
        yield warning(MAPS_WITHOUT_EDGES, text)
        return
    for name in plan.measures:
        has_value = not all(np.isnan(row[name]) for row in layer_rows)
        if not (has_value or MEASURES[name].needs_an_answer):
            yield warning(
                "empty-measure", f"The measure {name} has no value for any map of this model."
            )


def _has_sinks(journal: Journal, plan: ProfilePlan, stacks: Mapping[str, StackLayout]) -> bool:
    """Whether most maps have a sink, in a run that `--drop-special` could help."""
    has_special_tokens = any(layout.special for layout in stacks.values())
    if plan.spec.drop_special or not has_special_tokens or not plan.curvature.is_raised_by_sinks:
        return False
    return journal.total("maps", _HAS_SINK) > journal.total("maps") / 2
