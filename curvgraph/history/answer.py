"""The answer of a history: how curvature moved over the steps, and where it moved most."""

from collections.abc import Iterable, Iterator

import pandas as pd

from curvgraph.columns import LAYER
from curvgraph.history.record import HistoryRecord
from curvgraph.measures.registry import name_in_prose
from curvgraph.profiling.answer import profile_cautions
from curvgraph.profiling.curvature_kinds import AttentionCurvature
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, overlap_caveat, place_name
from curvgraph.runs.cautions import Caution, compose

_LEAST_VISIBLE_MOVE = 0.0005  # A smaller move would not show in three decimals.
# A layer counts as standing still while it moves by less than this share of its whole range.
_STILL_SHARE = 0.1


def answer(
    record: HistoryRecord, heads: pd.DataFrame, layers: pd.DataFrame, measures: Iterable[str]
) -> Answer:
    steps = [step_record.step for step_record in record.steps]
    if len(steps) == 1:
        when = f"step {steps[0]:,}"
    else:
        when = f"{len(steps):,} steps from {steps[0]:,} to {steps[-1]:,}, each time"
    what_ran = (
        f"The training of {record.name} was profiled at {when} on {record.describe_inputs()}."
    )
    findings = [
        _describe_largest_move(record.curvature, layers[layers.step.isin(steps)]),
        _describe_ends(record.curvature, heads, measures, sorted({steps[0], steps[-1]})),
        _describe_accuracy(record),
    ]
    caveats = [
        *_about_missing_steps(steps),
        *profile_cautions(record, record.curvature, record.notes, heads),
    ]
    return compose(findings, caveats, record.notes, [what_ran])


def _about_missing_steps(steps: list[int]) -> Iterator[Caution]:
    """A caution if the steps' spacing shows that earlier checkpoints were deleted."""
    trained_steps = [step for step in steps if step > 0]
    if not trained_steps:
        return
    first, spacing = trained_steps[0], 1
    if len(trained_steps) > 1:
        # The last checkpoint is saved when training ends, which may be soon after the one before.
        spacing = trained_steps[1] - first
    missing = []
    if steps[0] > 0:
        missing.append("the starting model")
    if first > spacing:
        missing.append(f"steps 1 to {first - 1:,}")
    if missing:
        remedy = ""
        if first > spacing:
            remedy = (
                " (finetune keeps more with --keep-checkpoints, a Trainer with save_total_limit)"
            )
        yield Caution(
            f"there is no checkpoint of {' or of '.join(missing)}{remedy}, so this history does "
            f"not show how the model changed before step {first:,}"
        )


def _describe_ends(
    curvature: AttentionCurvature, heads: pd.DataFrame, measures: Iterable[str], ends: list[int]
) -> str:
    """How curvature and two measures moved. `ends` are the first and last step, or the only one."""
    column = curvature.typical_column
    names = {column: f"{column} {curvature.name}"}
    names |= {name: name_in_prose(name) for name in ("entropy", "sink_mass") if name in measures}
    means = heads.groupby("step")[list(names)].mean().loc[ends].dropna(axis="columns")
    if column not in means:
        when = " at the first step, or none at the last" if len(ends) > 1 else ""
        return f"no head has an edge{when}"
    if len(ends) == 1:
        levels = (f"{names[name]} is {mean:z.3f}" for name, mean in means.iloc[0].items())
        return f"at step {ends[0]:,}, {listed(levels)}"
    moves = [
        f"{names[name]}{' went' if name == column else ''} from {first:z.3f} to {last:z.3f}"
        for name, (first, last) in means.items()
    ]
    return f"from step {ends[0]:,} to {ends[1]:,}, over all heads, {listed(moves)}"


def _describe_largest_move(curvature: AttentionCurvature, layers: pd.DataFrame) -> str:
    """A finding on the layer whose curvature has the widest range, if any moved visibly."""
    column = curvature.typical_column
    by_layer = layers.dropna(subset=column).sort_values("step").groupby(LAYER)
    ranges = by_layer[column].max() - by_layer[column].min()
    if ranges.empty or ranges.max() < _LEAST_VISIBLE_MOVE:
        return ""
    rows = by_layer.get_group(ranges.idxmax()).set_index("step")
    values, still = rows[column], _STILL_SHARE * ranges.max()
    # The move ends where the layer is farthest from its start, and begins where it last rested.
    peak = (values - values.iloc[0]).abs().idxmax()
    sign = 1 if values[peak] > values.iloc[0] else -1
    before, after = sign * values.loc[:peak], sign * values.loc[peak:]
    start = before.index[before <= before.min() + still][-1]

    def at(step: int) -> str:
        return f"{values[step]:z.3f} at step {step:,}"

    verb, opposite = ("rose", "fell") if sign > 0 else ("fell", "rose")
    move = f"{verb} from {at(start)} to {at(peak)}"
    if after.min() < after.iloc[0] - still:
        move += f", and then {opposite} to {at(after.idxmin())}"
    if column == "mean":
        move += overlap_caveat(rows.loc[start], rows.loc[peak])
    if len(ranges) == 1:
        return f"the {curvature.name} {move}"
    tie_count = int((ranges > ranges.max() - _LEAST_VISIBLE_MOVE).sum()) - 1
    ties = f" (and as much in {counted(tie_count, 'other layer')})" if tie_count else ""
    layer = place_name(rows.loc[peak], layers)
    return f"the {curvature.name} changed most in {layer}{ties}, where it {move}"


def _describe_accuracy(record: HistoryRecord) -> str:
    scored = [step for step in record.steps if step.accuracy is not None]
    if not scored:
        return ""
    first, last = (f"{step.accuracy:.3f} at step {step.step:,}" for step in (scored[0], scored[-1]))
    return f"accuracy went from {first} to {last}" if len(scored) > 1 else f"accuracy is {first}"
