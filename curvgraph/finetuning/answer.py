"""The answer of a fine-tuning run: how it ended, whether it met its target, and at what cost."""

import math
from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.comparing.answer import describe_other_measures, heavy_sink_cautions
from curvgraph.comparing.record import TOO_FEW_SOURCES, ComparisonRecord
from curvgraph.finetuning.columns import GEOMETRY_NAMES, SCORE_NAMES
from curvgraph.finetuning.record import SPLIT_OVERLAPS, FinetuningRecord, Job
from curvgraph.notes import RELATED_INPUTS, TRUNCATED, UNKNOWN_TOKENS, Note
from curvgraph.regularizing.options import TARGET_TOLERANCE
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, number_or_dash, sentence
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose
from curvgraph.statistics.intervals import Interval

# With fewer held-out examples, an accuracy can be off by ten points.
_ENOUGH_HELD_OUT = 100
_LARGEST_RISE_IN_SINK_MASS = 0.05
LACKS_CONTROL = Caution(
    "without --control, the regularizer's effect cannot be told from the task's"
)


def answer(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> Answer:
    """Compose the paragraphs and the cautions that open the run's page.

    `change` is the record of the comparison between the profiles before and after training, and
    `heads` holds that comparison's rows for each measure.
    """
    results = record.results
    what_ran = describe_training(record.job, record.steps, record.task)
    if record.control is None:
        score_name = results.main_score
        score = results.by_name[score_name]
        what_ran += f", and its held-out {SCORE_NAMES[score_name]} ended at {score:.3f}"
    notes = [*record.notes, *change.notes]
    if results.warning:
        notes.insert(0, Note("out-of-reach", results.warning))
    paragraphs = [f"{what_ran}.", " ".join(verdict(record)), _what_changed(record, change, heads)]
    return compose(paragraphs, _cautions(record, change, heads), notes)


def describe_training(job: Job, steps: int, task: str) -> str:
    """Return the clause that opens an answer, without its full stop."""
    regularizer = "no" if job.regularizer == "none" else f"the {job.regularizer}"
    return (
        f"{job.model} was fine-tuned for {counted(steps, 'step')} of {task} on {job.data}, "
        f"with {regularizer} regularizer"
    )


def verdict(record: FinetuningRecord) -> list[str]:
    """Say whether the target was reached, by what means, at what cost, and what was forgotten."""
    sentences = [
        *was_it_reached(record),
        *_what_it_cost(record),
        *_how_the_geometry_moved(record),
        *_what_was_forgotten(record),
    ]
    return [*sentences, "This is one seed: --seeds 0-4 shows how far others would differ."]


def _how_the_geometry_moved(record: FinetuningRecord) -> list[str]:
    """Compare the simpler measures with the control's, or else with those before training."""
    after, reference = record.results.geometry_after, record.results.geometry_before
    wording = "{name} went from {reference} to {after}"
    if record.control is not None:
        reference = record.control.geometry_after
        wording = "{name} is {after} against {reference}"
    if after is None or reference is None or record.job.regularizer == "none":
        return []
    changes = listed(
        wording.format(
            name=name,
            after=number_or_dash(getattr(after, column), ".2f"),
            reference=number_or_dash(getattr(reference, column), ".2f"),
        )
        for column, name in GEOMETRY_NAMES.items()
    )
    sentences = [f"In the regularized heads, {changes}."]
    if record.control is not None:
        sentences += about_sinks((after.sink_mass or 0) - (reference.sink_mass or 0))
    return [" ".join(sentences)]


def about_sinks(rise_in_sink_mass: float) -> list[str]:
    """Warn if the sink mass lies far above the control's."""
    if rise_in_sink_mass > _LARGEST_RISE_IN_SINK_MASS:
        return ["The regularizer has built attention sinks, which may be the cause of its effect."]
    return []


def _what_changed(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> str:
    """Say how training moved the mean curvature, and in how many heads it did so significantly."""
    job = record.job
    rows = heads["curvature"]
    quantity = f"the mean {change.a.curvature.name}"
    if job.layers is not None or job.heads is not None:
        quantity += " of the regularized heads"
    before, after = map(
        number_or_dash, (record.results.curvature_before, record.results.curvature_after)
    )
    verdict_gives_final_curvature = record.control is not None or any(
        target.layer is None for target in record.targets
    )
    if verdict_gives_final_curvature:
        movement = f"before training, {quantity} was {before}"
    else:
        movement = f"training took {quantity} from {before} to {after}"
    if not rows.p_adjusted.count():
        return sentence(movement)
    count = f"{rows.significant.sum()} of {counted(len(rows), 'head')}"
    return sentence(
        f"{movement}; it changed significantly in {count}{describe_other_measures(heads)}"
    )


def _cautions(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> Iterator[Caution]:
    if record.job.regularizer != "none" and record.control is None:
        yield LACKS_CONTROL
    yield from heavy_sink_cautions(change.a.curvature, heads, "mean_b")
    yield from cautions.from_notes([*record.notes, *change.notes], TRUNCATED, TOO_FEW_SOURCES)
    yield from cautions.about_skipped(len(record.skipped))
    yield from cautions.from_notes(record.notes, RELATED_INPUTS, SPLIT_OVERLAPS, UNKNOWN_TOKENS)
    if record.data.held_out < _ENOUGH_HELD_OUT:
        yield Caution(f"the score rests on {counted(record.data.held_out, 'held-out example')}")


def was_it_reached(record: FinetuningRecord) -> list[str]:
    """Say whether the run reached its target. Without a target, the list is empty."""
    targets = record.targets
    if not targets:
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
        reached_count = sum(target.miss <= TARGET_TOLERANCE for target in targets)
        layer = f"{worst.stack or ''} layer {worst.layer}".strip()
        detail = (
            f"{reached_count} ended within {TARGET_TOLERANCE}, and the farthest is {layer}, at "
            f"{number_or_dash(worst.after)} for {worst.target:.3f}"
        )
    if worst.miss <= TARGET_TOLERANCE:
        return [f"The {subject} was reached: {detail}."]
    remedy = "Train longer, or at a higher rate"
    if worst.before is not None and worst.after is not None:
        has_overshot = (worst.before - worst.target) * (worst.after - worst.target) < 0
        if has_overshot:
            remedy = "That is past it: train longer, or with larger batches"
    return [f"Warning: the {subject} was not reached: {detail}. {remedy}."]


def _what_it_cost(record: FinetuningRecord) -> list[str]:
    """Compare the run's curvature and score with the control's, if there is a control."""
    results = record.results
    control = record.control
    if control is None:
        return []
    # The control may lack the main score, since constant predictions have no rank correlation.
    score_name = results.main_score if results.main_score in control.by_name else "loss"
    run_score, control_score = results.by_name[score_name], control.by_name[score_name]
    difference, could_be_zero = _describe_difference(
        score_name, run_score, control_score, control.differences
    )
    sentences = [
        f"Beside the control, curvature is {number_or_dash(results.curvature_after)} against "
        f"{number_or_dash(control.curvature_after)}, and {SCORE_NAMES[score_name]} "
        f"{run_score:.3f} against {control_score:.3f}: {difference}."
    ]
    if could_be_zero:
        sentences.append("The held-out inputs cannot tell that from no cost.")
    return [" ".join(sentences)]


def _what_was_forgotten(record: FinetuningRecord) -> list[str]:
    """Say how the score on the task of `--follow` changed, if a task was followed."""
    task = record.followed
    if task is None:
        return []
    finding = (
        f"On the first task ({task.name}), {SCORE_NAMES[task.score]} went from "
        f"{number_or_dash(task.before)} to {number_or_dash(task.after)}"
    )
    if record.control is not None and record.control.followed is not None:
        in_control = record.control.followed
        finding += f", against {number_or_dash(in_control.after)} in the control"
        if task.after is not None and in_control.after is not None:
            difference, _ = _describe_difference(
                task.score, task.after, in_control.after, in_control.differences
            )
            finding += f": {difference}"
    return [f"{finding}."]


def _describe_difference(
    score_name: str, run_score: float, control_score: float, intervals: Mapping[str, Interval]
) -> tuple[str, bool]:
    """Put the run's score minus the control's into words, and tell if its interval contains 0."""
    interval_name = "loss" if score_name == "perplexity" else score_name
    bounds = list(intervals.get(interval_name, {}).values())
    if score_name == "perplexity":
        log_ratios = (math.log(run_score / control_score), *bounds)
        estimate, *ends = [f"{math.expm1(min(log_ratio, 700)):+.1%}" for log_ratio in log_ratios]
    elif score_name == "accuracy":
        estimate, *ends = [f"{100 * share:+.1f}" for share in (run_score - control_score, *bounds)]
        estimate += " points"
    else:
        estimate, *ends = [f"{number:+.3f}" for number in (run_score - control_score, *bounds)]
    if not bounds:
        return estimate, False
    low, high = bounds
    low_text, high_text = ends
    return f"{estimate} (95% interval {low_text} to {high_text})", bool(low <= 0 <= high)
