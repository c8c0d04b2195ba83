"""The answer of a fine-tuning run: what it came to, whether it met its target, and at what cost."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.comparing.answer import about_heavy_sinks, others_that_differ
from curvgraph.comparing.record import TOO_FEW_SOURCES, ComparisonRecord
from curvgraph.finetuning.columns import SCORE_NAMES
from curvgraph.finetuning.record import SPLIT_OVERLAPS, FinetuningRecord
from curvgraph.notes import RELATED_INPUTS, TRUNCATED, UNKNOWN_TOKENS, Note
from curvgraph.regularizing.options import TARGET_TOLERANCE
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, number_or_dash, sentence
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose
from curvgraph.statistics.intervals import Interval

# With fewer, an accuracy can be off by ten points.
_ENOUGH_HELD_OUT = 100


def answer(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> Answer:
    """`change` is the record of the two profiles' comparison, and `heads` its rows by measure."""
    job, results = record.job, record.results
    regularizer = "no" if job.regularizer == "none" else f"the {job.regularizer}"
    what_ran = (
        f"{job.model} was fine-tuned for {counted(record.steps, 'step')} of {record.task} on "
        f"{job.data}, with {regularizer} regularizer"
    )
    if record.control is None:
        score = results.main_score
        what_ran += f", and its held-out {SCORE_NAMES[score]} ended at {results.by_name[score]:.3f}"
    notes = [*record.notes, *change.notes]
    if results.warning:
        notes.insert(0, Note("out-of-reach", results.warning))
    paragraphs = [f"{what_ran}.", " ".join(verdict(record)), _what_changed(record, change, heads)]
    return compose(paragraphs, _cautions(record, change, heads), notes)


def verdict(record: FinetuningRecord) -> list[str]:
    return [*was_it_reached(record), *_what_it_cost(record), *_what_was_forgotten(record)]


def _what_changed(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> str:
    job, rows = record.job, heads["curvature"]
    quantity = f"the mean {change.a.curvature.name}"
    if job.layers is not None or job.heads is not None:
        quantity += " of the regularized heads"
    before, after = map(
        number_or_dash, (record.results.curvature_before, record.results.curvature_after)
    )
    verdict_tells_the_end = record.control is not None or any(
        target.layer is None for target in record.targets
    )
    if verdict_tells_the_end:
        moved = f"before training, {quantity} was {before}"
    else:
        moved = f"training took {quantity} from {before} to {after}"
    if not rows.p_adjusted.count():
        return sentence(moved)
    count = f"{rows.significant.sum()} of {counted(len(rows), 'head')}"
    return sentence(f"{moved}; it changed significantly in {count}{others_that_differ(heads)}")


def _cautions(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> Iterator[Caution]:
    if record.job.regularizer != "none" and record.control is None:
        yield Caution("without --control, the regularizer's effect cannot be told from the task's")
    yield from about_heavy_sinks(change.a.curvature, heads, "mean_b")
    yield from cautions.from_notes([*record.notes, *change.notes], TRUNCATED, TOO_FEW_SOURCES)
    yield from cautions.about_skipped(len(record.skipped))
    yield from cautions.from_notes(record.notes, RELATED_INPUTS, SPLIT_OVERLAPS, UNKNOWN_TOKENS)
    if record.data.held_out < _ENOUGH_HELD_OUT:
        yield Caution(f"the score rests on {counted(record.data.held_out, 'held-out example')}")


def was_it_reached(record: FinetuningRecord) -> list[str]:
    if not (targets := record.targets):
        return []
    worst = max(targets, key=lambda target: target.miss)
    if worst.layer is None:
        subject = f"target {worst.target}"
        detail = f"held-out curvature ended at {number_or_dash(worst.after)}"
    else:
        subject = (
            f"target for each of {len(targets):,} layers"
            if len(targets) > 1
            else "target for 1 layer"
        )
        near = sum(target.miss <= TARGET_TOLERANCE for target in targets)
        layer = f"{worst.stack or ''} layer {worst.layer}".strip()
        detail = (
            f"{near} ended within {TARGET_TOLERANCE}, and the farthest is {layer}, at "
            f"{number_or_dash(worst.after)} for {worst.target:.3f}"
        )
    if record.results.target_reached:
        return [f"The {subject} was reached: {detail}."]
    remedy = "Train longer, or at a higher rate"
    if worst.before is not None and worst.after is not None:
        has_overshot = (worst.before - worst.target) * (worst.after - worst.target) < 0
        if has_overshot:
            remedy = "That is past it: train longer, or with larger batches"
    return [f"Warning: the {subject} was not reached: {detail}. {remedy}."]


def _what_it_cost(record: FinetuningRecord) -> list[str]:
    results, control = record.results, record.control
    if control is None:
        return []
    # Constant predictions have no rank correlation.
    name = results.main_score if results.main_score in control.by_name else "loss"
    ours, theirs = results.by_name[name], control.by_name[name]
    change, could_be_none = _difference(name, ours, theirs, control.differences)
    sentences = [
        f"Beside the control, curvature is {number_or_dash(results.curvature_after)} against "
        f"{number_or_dash(control.curvature_after)}, and {SCORE_NAMES[name]} {ours:.3f} against "
        f"{theirs:.3f}: {change}."
    ]
    if could_be_none:
        sentences.append("The held-out inputs cannot tell that from no cost.")
    return [" ".join([*sentences, "Both are one seed."])]


def _what_was_forgotten(record: FinetuningRecord) -> list[str]:
    if (task := record.followed) is None:
        return []
    finding = (
        f"On the first task ({task.name}), {SCORE_NAMES[task.score]} went from "
        f"{number_or_dash(task.before)} to {number_or_dash(task.after)}"
    )
    if record.control is not None and (in_control := record.control.followed) is not None:
        finding += f", against {number_or_dash(in_control.after)} in the control"
        if task.after is not None and in_control.after is not None:
            change, _ = _difference(
                task.score, task.after, in_control.after, in_control.differences
            )
            finding += f": {change}"
    return [f"{finding}."]


def _difference(
    name: str, ours: float, theirs: float, intervals: Mapping[str, Interval]
) -> tuple[str, bool]:
    """A score less the control's in words, and whether its interval holds 0."""
    bounds = list(intervals.get("loss" if name == "perplexity" else name, {}).values())
    if name == "perplexity":
        shown = [f"{math.expm1(min(x, 700)):+.1%}" for x in (math.log(ours / theirs), *bounds)]
    elif name == "accuracy":
        shown = [f"{100 * x:+.1f}" for x in (ours - theirs, *bounds)]
        shown[0] += " points"
    else:
        shown = [f"{x:+.3f}" for x in (ours - theirs, *bounds)]
    if not bounds:
        return shown[0], False
    holds_zero = bool(bounds[0] <= 0 <= bounds[1])
    return f"{shown[0]} (95% interval {shown[1]} to {shown[2]})", holds_zero
