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
from curvgraph.reporting.phrases import counted, listed, number_or_dash, number_text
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
    """Say where the curvature ended, what the score is, and what else changed.

    `change` is the record of the comparison between the profiles before and after training, and
    `heads` holds that comparison's rows for each measure.
    """
    findings = [
        _where_curvature_ended(record, change),
        _what_it_scored(record),
        _what_was_forgotten(record),
        _how_the_geometry_moved(record),
        _which_heads_changed(heads),
    ]
    notes = [*record.notes, *change.notes]
    if record.results.warning and has_missed(record):  # The warning is only a forecast.
        notes.insert(0, Note("out-of-reach", record.results.warning))
    what_ran = f"{describe_training(record.job, record.steps, record.task)}."
    return compose(findings, _cautions(record, change, heads), notes, [what_ran])


def describe_training(job: Job, steps: int, task: str) -> str:
    """Return the clause that opens an answer, without its full stop."""
    regularizer = "no" if job.regularizer == "none" else f"the {job.regularizer}"
    return (
        f"{job.model} was fine-tuned for {counted(steps, 'step')} of {task} on {job.data}, "
        f"with {regularizer} regularizer"
    )


def _where_curvature_ended(record: FinetuningRecord, change: ComparisonRecord) -> str:
    if record.targets:
        return was_it_reached(record)
    job, results = record.job, record.results
    quantity = f"the mean {change.a.curvature.name}"
    if job.layers is not None or job.heads is not None:
        quantity += " of the regularized heads"
    before, after = map(number_or_dash, (results.curvature_before, results.curvature_after))
    return f"training took {quantity} from {before} to {after}{_curvature_of_control(record)}"


def _curvature_of_control(record: FinetuningRecord) -> str:
    if record.control is None:
        return ""
    return f", and the control's ended at {number_or_dash(record.control.curvature_after)}"


def _how_the_geometry_moved(record: FinetuningRecord) -> str:
    """Compare the simpler measures with the control's, or else with those before training."""
    after, reference = record.results.geometry_after, record.results.geometry_before
    opening, wording = "in the regularized heads", "{name} went from {reference} to {after}"
    if record.control is not None:
        reference = record.control.geometry_after
        opening, wording = "beside the control", "{name} is {after} against {reference}"
    if after is None or reference is None or record.job.regularizer == "none":
        return ""
    changes = listed(
        wording.format(
            name=name,
            after=number_or_dash(getattr(after, column), ".2f"),
            reference=number_or_dash(getattr(reference, column), ".2f"),
        )
        for column, name in GEOMETRY_NAMES.items()
    )
    return f"{opening}, {changes}"


def about_sinks(rise_in_sink_mass: float) -> Iterator[Caution]:
    """Warn if the sink mass lies far above the control's."""
    if rise_in_sink_mass > _LARGEST_RISE_IN_SINK_MASS:
        yield Caution(
            "the regularizer has built attention sinks, which may be the cause of its effect"
        )


def _which_heads_changed(heads: Mapping[str, pd.DataFrame]) -> str:
    rows = heads["curvature"]
    if not rows.p_adjusted.count():
        return ""
    count = f"{rows.significant.sum()} of {counted(len(rows), 'head')}"
    return (
        f"training changed the curvature significantly in {count}{describe_other_measures(heads)}"
    )


def _cautions(
    record: FinetuningRecord, change: ComparisonRecord, heads: Mapping[str, pd.DataFrame]
) -> Iterator[Caution]:
    if has_missed(record):
        yield Caution(remedy_for_a_miss(record))
    if _is_at_chance(record):
        yield Caution(
            "the model has not been shown to have learned the task, so its curvature and its cost "
            "say little: train longer, or at another --learning-rate"
        )
    if record.control is not None:
        ours, theirs = record.results.geometry_after, record.control.geometry_after
        if ours is not None and theirs is not None:
            yield from about_sinks((ours.sink_mass or 0) - (theirs.sink_mass or 0))
    elif record.job.regularizer != "none":
        yield LACKS_CONTROL
    yield from heavy_sink_cautions(change.a.curvature, heads, "mean_b")
    yield from cautions.from_notes([*record.notes, *change.notes], TRUNCATED, TOO_FEW_SOURCES)
    yield from cautions.about_skipped(len(record.skipped))
    yield from cautions.from_notes(record.notes, RELATED_INPUTS, SPLIT_OVERLAPS, UNKNOWN_TOKENS)
    if record.data.held_out < _ENOUGH_HELD_OUT:
        yield Caution(f"the score rests on {counted(record.data.held_out, 'held-out example')}")
    yield Caution("this is one seed: --seeds 0-4 shows how far others would differ")


def has_missed(record: FinetuningRecord) -> bool:
    return any(target.miss > TARGET_TOLERANCE for target in record.targets)


def was_it_reached(record: FinetuningRecord) -> str:
    """Say whether a run that has a target reached it."""
    targets = record.targets
    worst = max(targets, key=lambda target: target.miss)
    after = number_or_dash(worst.after)
    outcome = "was missed" if has_missed(record) else "was reached"
    if worst.layer is None:
        return (
            f"the target {worst.target} {outcome}: held-out curvature went from "
            f"{number_or_dash(worst.before)} to {after}{_curvature_of_control(record)}"
        )
    layers = f"each of {len(targets):,} layers" if len(targets) > 1 else "1 layer"
    reached_count = sum(target.miss <= TARGET_TOLERANCE for target in targets)
    layer = f"{worst.stack or ''} layer {worst.layer}".strip()
    return (
        f"the target for {layers} {outcome}: {reached_count} ended within {TARGET_TOLERANCE}, and "
        f"the farthest is {layer}, at {after} for {worst.target:.3f}"
    )


def remedy_for_a_miss(record: FinetuningRecord) -> str:
    worst = max(record.targets, key=lambda target: target.miss)
    if worst.before is not None and worst.after is not None:
        has_overshot = (worst.before - worst.target) * (worst.after - worst.target) < 0
        if has_overshot:
            return "the run overshot its target: train longer, or with larger batches"
    return "the run fell short of its target: train longer, or at a higher rate"


def _chance_accuracy(record: FinetuningRecord) -> float | None:
    """Return the accuracy of a classifier that has learned nothing, if the task is to classify."""
    if record.results.main_score != "accuracy" or not record.classes:
        return None
    return record.data.largest_class_share or 1 / len(record.classes)


def _is_at_chance(record: FinetuningRecord) -> bool:
    """Whether the held-out score is within two standard errors of chance, or below."""
    scores, count = record.results.by_name, record.data.held_out
    chance = _chance_accuracy(record)
    if chance is not None:
        return scores["accuracy"] <= chance + 2 * math.sqrt(chance * (1 - chance) / count)
    return scores.get("spearman", math.inf) <= 2 / math.sqrt(count)


def _what_it_scored(record: FinetuningRecord) -> str:
    """Give the held-out score, beside chance if it is near, and beside the control's."""
    results, control = record.results, record.control
    name = results.main_score
    # The control may lack the main score, since constant predictions have no rank correlation.
    if control is not None and name not in control.by_name:
        name = "loss"
    finding = f"held-out {SCORE_NAMES[name]} is {number_text(results.by_name[name], ',.3f')}"
    if _is_at_chance(record) and name == results.main_score:
        finding += f", not clearly above chance ({_chance_accuracy(record) or 0:.3f})"
    if control is None:
        return finding

    def difference_in(score: str) -> str:
        return _describe_difference(
            score, results.by_name[score], control.by_name[score], control.differences
        )

    finding += f", against {control.by_name[name]:,.3f} in the control: {difference_in(name)}"
    main_interval = control.differences.get("loss" if name == "perplexity" else name)
    if not main_interval:
        return finding
    low, high = main_interval.values()
    if not low <= 0 <= high:
        return finding
    loss_low, loss_high = control.differences["loss"].values() or (0, 0)
    if loss_low > 0 or loss_high < 0:
        side = "higher" if loss_low > 0 else "lower"
        return f"{finding}, but the loss is significantly {side}, by {difference_in('loss')}"
    return f"{finding}, which could be chance"


def _what_was_forgotten(record: FinetuningRecord) -> str:
    """Say how the score on the task of `--follow` changed, if a task was followed."""
    task = record.followed
    if task is None:
        return ""
    finding = (
        f"On the first task ({task.name}), {SCORE_NAMES[task.score]} went from "
        f"{number_or_dash(task.before)} to {number_or_dash(task.after)}"
    )
    if record.control is not None and record.control.followed is not None:
        in_control = record.control.followed
        finding += f", against {number_or_dash(in_control.after)} in the control"
        if task.after is not None and in_control.after is not None:
            difference = _describe_difference(
                task.score, task.after, in_control.after, in_control.differences
            )
            finding += f": {difference}"
    return finding


def _describe_difference(
    score_name: str, run_score: float, control_score: float, intervals: Mapping[str, Interval]
) -> str:
    """Put the run's score minus the control's into words, with its interval."""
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
    return f"{estimate} (95% interval {' to '.join(ends)})" if ends else estimate
