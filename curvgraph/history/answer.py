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

_LEAST_VISIBLE_MOVE = 0.0005  # A smaller one would not show in three decimals.


def answer(
    record: HistoryRecord, heads: pd.DataFrame, layers: pd.DataFrame, measures: Iterable[str]
) -> Answer:
    steps = [entry.step for entry in record.steps]
    if len(steps) == 1:
        when = f"step {steps[0]:,}"
    else:
        when = f"{len(steps):,} steps from {steps[0]:,} to {steps[-1]:,}, each time"
    what_ran = (
        f"The training of {record.name} was profiled at {when} on {record.describe_inputs()}."
    )
    findings = _findings(record.curvature, heads, layers, measures, sorted({steps[0], steps[-1]}))
    caveats = profile_cautions(record, record.curvature, record.notes, heads)
    return compose([what_ran, " ".join(map(sentence, findings))], caveats, record.notes)


def _findings(
    curvature: AttentionCurvature,
    heads: pd.DataFrame,
    layers: pd.DataFrame,
    measures: Iterable[str],
    ends: list[int],
) -> list[str]:
    """`ends` are the first and the last step, or the only one."""
    column = curvature.typical_column
    names = {column: f"{column} {curvature.name}"}
    names |= {name: name_in_prose(name) for name in ("entropy", "sink_mass") if name in measures}
    means = heads.groupby("step")[list(names)].mean().loc[ends].dropna(axis="columns")
    if column not in means:
        when = " at the first step, or none at the last" if len(ends) > 1 else ""
        return [f"no head has an edge{when}"]
    if len(ends) == 1:
        return [listed(f"{names[name]} is {value:.3f}" for name, value in means.iloc[0].items())]
    moves = [
        f"{names[name]}{' went' if name == column else ''} from {first:.3f} to {last:.3f}"
        for name, (first, last) in means.items()
    ]
    return [f"on average over the heads, {listed(moves)}", *_most_moved(layers, ends, column)]


def _most_moved(layers: pd.DataFrame, ends: list[int], column: str) -> list[str]:
    first, last = (layers[layers.step == step].set_index(LAYER, drop=False) for step in ends)
    moves = (last[column] - first[column]).abs().dropna()
    if moves.empty or moves.max() < _LEAST_VISIBLE_MOVE:
        return []
    before, after = first.loc[moves.idxmax()], last.loc[moves.idxmax()]
    caveat = overlap_caveat(before, after) if column == "mean" else ""
    if len(first) == 1:
        return [f"the two steps' curvatures differ{caveat}"] if caveat else []
    move = f"from {before[column]:.3f} to {after[column]:.3f}"
    return [f"curvature moved most in {place_name(before, layers)}, {move}{caveat}"]
