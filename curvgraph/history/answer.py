"""The answer of a history: how far curvature moved between the first step and the last."""

from collections.abc import Iterable

import pandas as pd

from curvgraph.columns import LAYER
from curvgraph.history.record import HistoryRecord
from curvgraph.measures.registry import name_in_prose
from curvgraph.profiling.answer import profile_cautions
from curvgraph.profiling.curvature_kinds import AttentionCurvature
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import listed, overlap_caveat, place_name, sentence
from curvgraph.runs.cautions import compose

_LEAST_VISIBLE_MOVE = 0.0005  # A smaller move would not show in three decimals.


def answer(
    record: HistoryRecord, heads: pd.DataFrame, layers: pd.DataFrame, measures: Iterable[str]
) -> Answer:
    """The opening sentences of a history's page: what ran, the findings, and the cautions."""
    steps = [step_record.step for step_record in record.steps]
    if len(steps) == 1:
        when = f"step {steps[0]:,}"
    else:
        when = f"{len(steps):,} steps from {steps[0]:,} to {steps[-1]:,}, each time"
    what_ran = (
        f"The training of {record.name} was profiled at {when} on {record.describe_inputs()}."
    )
    end_steps = sorted({steps[0], steps[-1]})
    findings = _findings(record.curvature, heads, layers, measures, end_steps)
    caveats = profile_cautions(record, record.curvature, record.notes, heads)
    return compose([what_ran, " ".join(map(sentence, findings))], caveats, record.notes)


def _findings(
    curvature: AttentionCurvature,
    heads: pd.DataFrame,
    layers: pd.DataFrame,
    measures: Iterable[str],
    end_steps: list[int],
) -> list[str]:
    """How curvature and two measures moved. `end_steps` are the first and last, or the only one."""
    column = curvature.typical_column
    names = {column: f"{column} {curvature.name}"}
    names |= {name: name_in_prose(name) for name in ("entropy", "sink_mass") if name in measures}
    means = heads.groupby("step")[list(names)].mean().loc[end_steps].dropna(axis="columns")
    if column not in means:
        when = " at the first step, or none at the last" if len(end_steps) > 1 else ""
        return [f"no head has an edge{when}"]
    if len(end_steps) == 1:
        return [listed(f"{names[name]} is {mean:.3f}" for name, mean in means.iloc[0].items())]
    moves = [
        f"{names[name]}{' went' if name == column else ''} from {first:.3f} to {last:.3f}"
        for name, (first, last) in means.items()
    ]
    return [
        f"on average over the heads, {listed(moves)}",
        *_describe_largest_move(layers, end_steps, column),
    ]


def _describe_largest_move(layers: pd.DataFrame, end_steps: list[int], column: str) -> list[str]:
    """A finding on the layer whose curvature moved most, if any moved visibly."""
    at_first, at_last = (
        layers[layers.step == step].set_index(LAYER, drop=False) for step in end_steps
    )
    moves = (at_last[column] - at_first[column]).abs().dropna()
    if moves.empty or moves.max() < _LEAST_VISIBLE_MOVE:
        return []
    layer = moves.idxmax()
    before, after = at_first.loc[layer], at_last.loc[layer]
    caveat = overlap_caveat(before, after) if column == "mean" else ""
    if len(at_first) == 1:
        return [f"the two steps' curvatures differ{caveat}"] if caveat else []
    move = f"from {before[column]:.3f} to {after[column]:.3f}"
    return [f"curvature moved most in {place_name(before, layers)}, {move}{caveat}"]
