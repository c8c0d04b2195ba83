"""The answer of a profile: how curved its heads are, and whether another measure says the same."""

from collections.abc import Iterable, Iterator

import pandas as pd

from curvgraph.reporting.answers import cautions
from curvgraph.reporting.answers.cautions import Answer, Caution, compose
from curvgraph.reporting.answers.wording import curvature_name, doubt, measure_name, place, sentence
from curvgraph.reporting.correlation import rank_correlation
from curvgraph.reporting.phrases import counted, describe_inputs, graph_kind, listed, model_name
from curvgraph.storage.records import Record
from curvgraph.storage.schema import LAYER

# Fewer heads often line up by chance.
_HEADS_TO_CORRELATE = 12
_SAME_RANKING = 0.9


def answer(run: Record, heads: pd.DataFrame, measures: Iterable[str]) -> Answer:
    layers = counted(len(heads.drop_duplicates(LAYER)), "layer")
    ran = (
        f"{counted(len(heads), 'head')} in {layers} of {model_name(run)} "
        f"{'was' if len(heads) == 1 else 'were'} profiled on {describe_inputs(run)}."
    )
    column = typical_column(run)
    found = "No head has an edge, so there is no curvature."
    if len(curved := heads.dropna(subset=column)):
        parts = [_level(run, curved, column) + _range(curved, heads, column)]
        parts += _beside_measures(curved, column, list(measures))
        found = " ".join(map(sentence, parts))
    return compose([ran, found], of_profile(run, heads), run["notes"])


def typical_column(run: Record) -> str:
    return "median" if graph_kind(run) == "grc" else "mean"


def of_profile(run: Record, heads: pd.DataFrame) -> Iterator[Caution]:
    yield from cautions.noted_sinks(run, heads)
    yield from cautions.of_graph(run)
    yield from cautions.of_inputs(run)
    yield from cautions.few_inputs(cautions.source_count(run, "profiled"))
    yield from cautions.noted(
        run["notes"], r"\d+ maps have no edges", "The model ran in half", "These layers"
    )


def _level(run: Record, heads: pd.DataFrame, column: str) -> str:
    means = heads.groupby("stack", sort=False)[column].mean()
    levels = [
        f"{x:.3f}" + f" in the {stack} stack" * (len(means) > 1) for stack, x in means.items()
    ]
    verb = "averages" if column == "median" and len(heads) > 1 else "is"
    return f"the {column} {curvature_name(run)} {verb} {listed(levels)}"


def _range(curved: pd.DataFrame, heads: pd.DataFrame, column: str) -> str:
    if len(curved) == 1:
        return ""
    low, high = (curved.loc[own] for own in curved[column].agg(["idxmin", "idxmax"]))
    if f"{low[column]:.3f}" == f"{high[column]:.3f}":
        return ", alike in every head that has edges"
    ends = [f"{own[column]:.3f} ({place(own, heads)})" for own in (low, high)]
    return f"; heads range from {ends[0]} to {ends[1]}" + doubt(low, high) * (column == "mean")


def _beside_measures(heads: pd.DataFrame, column: str, measures: list[str]) -> list[str]:
    found = {name: rank_correlation(heads[name], heads[column]) for name in measures}
    enough = {
        name: own
        for name, own in found.items()
        if own is not None and heads[name].count() >= _HEADS_TO_CORRELATE
    }
    if not enough:
        means = heads[[name for name in ("entropy", "sink_mass") if name in measures]].mean()
        shown = [f"{measure_name(name)} is {x:#.3g}" for name, x in means.dropna().items()]
        return [f"on the same maps, the mean {listed(shown)}"] if shown else []
    name = max(enough, key=lambda own: abs(enough[own]))
    closest = (
        f"of the other measures, {measure_name(name)} follows it most closely (rank correlation "
        f"{enough[name]:+.2f} over {heads[name].count():,} heads)"
    )
    is_same = abs(enough[name]) >= _SAME_RANKING
    return [closest + ", so ranking heads by curvature adds little to it" * is_same]
