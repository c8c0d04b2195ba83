"""The answer of a fine-tuning run: what it came to, whether it met its target, and at what cost."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import pandas as pd

from curvgraph.reporting.answers import cautions
from curvgraph.reporting.answers.cautions import Answer, Caution, compose
from curvgraph.reporting.answers.comparison import others_that_differ
from curvgraph.reporting.answers.wording import curvature_name, number, sentence
from curvgraph.reporting.phrases import SCORE_NAMES, counted
from curvgraph.storage.records import Record

TARGET_TOLERANCE = 0.03
# With fewer, an accuracy can be off by ten points.
_ENOUGH_HELD_OUT = 100


def targets_of(run: Record) -> list[dict[str, Any]]:
    """Each target with its curvature `before` and `after`. The first release had only one."""
    if "targets" in run:
        return list(run["targets"])
    values = {when: run["results"][f"curvature_{when}"] for when in ("before", "after")}
    target = run["job"]["target"]
    return [] if target is None else [{"stack": None, "layer": None, "target": target} | values]


def main_score(results: Record) -> str:
    """The score that the task is judged by."""
    return [name for name in SCORE_NAMES if results.get(f"eval_{name}") is not None][-1]


def answer(run: Record, change: Record, heads: Mapping[str, pd.DataFrame]) -> Answer:
    """`change` is the record of the two profiles' comparison, and `heads` its rows by measure."""
    job, results, score = run["job"], run["results"], main_score(run["results"])
    kind = job["regularizer"]
    ran = (
        f"{job['model']} was fine-tuned for {counted(run['steps'], 'step')} of {run['task']} on "
        f"{job['data']}, with {'no' if kind == 'none' else f'the {kind}'} regularizer"
    )
    if "control" not in run:
        ran += f", and its held-out {SCORE_NAMES[score]} ended at {results[f'eval_{score}']:.3f}"
    found = [" ".join(verdict(run)), _what_changed(run, change, heads)]
    notes = [*filter(None, [results.get("warning")]), *run["notes"], *change["notes"]]
    warnings = _cautions(run, change, heads, notes)
    return compose([f"{ran}.", *found], warnings, notes)


def verdict(run: Record) -> list[str]:
    return [*_was_it_reached(run), *_what_it_cost(run), *_what_was_forgotten(run)]


def _what_changed(run: Record, change: Record, heads: Mapping[str, pd.DataFrame]) -> str:
    job, rows, results = run["job"], heads["curvature"], run["results"]
    of = " of the regularized heads" * any(job[key] is not None for key in ("layers", "heads"))
    before, after = (results[f"curvature_{when}"] for when in ("before", "after"))
    name = curvature_name(change["a"])
    moved = f"training took the mean {name}{of} from {number(before)} to {number(after)}"
    if "control" in run or any(own["layer"] is None for own in targets_of(run)):
        moved = f"before training, the mean {name}{of} was {number(before)}"  # Its end is told.
    if not rows.p_adjusted.count():
        return sentence(moved)
    count = f"{rows.significant.sum()} of {counted(len(rows), 'head')}"
    return sentence(f"{moved}; it changed significantly in {count}{others_that_differ(heads)}")


def _cautions(
    run: Record, change: Record, heads: Mapping[str, pd.DataFrame], notes: list[str]
) -> Iterator[Caution]:
    if run["job"]["regularizer"] != "none" and "control" not in run:
        yield Caution("without --control, the regularizer's effect cannot be told from the task's")
    yield from cautions.sinks_beside(change["a"], heads, "mean_b")
    yield from cautions.noted(notes, cautions.TRUNCATED, "Fewer than")
    yield from cautions.skipped(len(run["skipped"]))
    yield from cautions.of_reading(run["notes"])
    if (held_out := run["data"]["held_out"]) < _ENOUGH_HELD_OUT:
        yield Caution(f"the score rests on {counted(held_out, 'held-out example')}")


def _was_it_reached(run: Record) -> list[str]:
    if not (targets := targets_of(run)):
        return []
    worst = max(targets, key=_miss)
    before, after, target = worst["before"], worst["after"], worst["target"]
    if worst["layer"] is None:
        subject, detail = f"target {target}", f"held-out curvature ended at {number(after)}"
    else:
        near = sum(_miss(own) <= TARGET_TOLERANCE for own in targets)
        subject = f"target for {'each of ' * (len(targets) > 1)}{counted(len(targets), 'layer')}"
        name = f"{worst['stack'] or ''} layer {worst['layer']}".strip()
        detail = f"{near} ended within {TARGET_TOLERANCE}, and the farthest is {name}"
        detail += f", at {number(after)} for {target:.3f}"
    if run["results"]["target_reached"]:
        return [f"The {subject} was reached: {detail}."]
    remedy = "Train longer, or at a higher rate"
    if None not in (before, after) and (before - target) * (after - target) < 0:
        remedy = "That is past it: train longer, or with larger batches"
    return [f"Warning: the {subject} was not reached: {detail}. {remedy}."]


def _miss(target: Record) -> float:
    return math.inf if target["after"] is None else float(abs(target["after"] - target["target"]))


def _what_it_cost(run: Record) -> list[str]:
    if (control := run.get("control")) is None:
        return []
    results, name = run["results"], main_score(run["results"])
    if control.get(f"eval_{name}") is None:  # Constant predictions have no rank correlation.
        name = "loss"
    ours, theirs = results[f"eval_{name}"], control[f"eval_{name}"]
    change, could_be_none = _difference(name, ours, theirs, control["differences"])
    return [
        f"Beside the control, curvature is {number(results['curvature_after'])} against "
        f"{number(control['curvature_after'])}, and {SCORE_NAMES[name]} {ours:.3f} against "
        f"{theirs:.3f}: {change}."
        + " The held-out inputs cannot tell that from no cost." * could_be_none
        + " Both are one seed."
    ]


def _what_was_forgotten(run: Record) -> list[str]:
    if (first := run.get("followed")) is None:
        return []
    name, ours = first["score"], first["after"]
    went = (
        f"On the first task ({first['name']}), {SCORE_NAMES[name]} went from "
        f"{number(first['before'])} to {number(ours)}"
    )
    if control := run.get("control", {}).get("followed"):
        went += f", against {number(theirs := control['after'])} in the control"
        if None not in (ours, theirs):
            went += f": {_difference(name, ours, theirs, control['differences'])[0]}"
    return [f"{went}."]


def _difference(name: str, ours: float, theirs: float, intervals: Record) -> tuple[str, bool]:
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
