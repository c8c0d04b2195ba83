"""The answer of a profile: how curved its heads are, and whether another measure says the same."""

from collections.abc import Iterable, Iterator, Sequence

import pandas as pd

from curvgraph.columns import LAYER
from curvgraph.measures.registry import name_in_prose
from curvgraph.notes import HALF_PRECISION, Note, has_note
from curvgraph.profiling.curvature_kinds import AttentionCurvature
from curvgraph.profiling.record import LAYERS_WITHOUT_MAPS, MAPS_WITHOUT_EDGES, SINKS, ProfileRecord
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, overlap_caveat, place_name
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose
from curvgraph.runs.model_records import InputsRead
from curvgraph.statistics.correlation import rank_correlation

# With fewer heads than this, two measures often rank them alike by chance.
_FEWEST_HEADS_TO_CORRELATE = 12
# From this rank correlation on, two measures count as ranking the heads alike.
_SAME_RANKING = 0.9
SINKS_REMEDY = "--drop-special shows the heads without the usual sink tokens."


def answer(record: ProfileRecord, heads: pd.DataFrame, measures: Iterable[str]) -> Answer:
    layers = counted(len(heads.drop_duplicates(LAYER)), "layer")
    what_ran = (
        f"{counted(len(heads), 'head')} in {layers} {'was' if len(heads) == 1 else 'were'} "
        f"profiled on {record.describe_inputs()}."
    )
    column = record.curvature.typical_column
    heads_with_edges = heads.dropna(subset=column)
    if heads_with_edges.empty:
        findings = [f"no head of {record.model.full_name} has an edge, so there is no curvature"]
    else:
        findings = [
            _describe_level(record, heads_with_edges),
            _describe_range(heads_with_edges, heads, column),
            *_describe_measures(heads_with_edges, column, list(measures)),
        ]
    caveats = profile_cautions(record, record.curvature, record.notes, heads)
    return compose(findings, caveats, record.notes, [what_ran])


def profile_cautions(
    read: InputsRead, curvature: AttentionCurvature, notes: Sequence[Note], heads: pd.DataFrame
) -> Iterator[Caution]:
    if has_note(notes, SINKS):
        yield Caution(describe_sinks(heads.sink_mass.mean()), SINKS, SINKS_REMEDY)
    yield from graph_cautions(curvature)
    yield from cautions.about_inputs(read, notes)
    yield from cautions.about_few_sources(read.sources)
    yield from cautions.from_notes(notes, MAPS_WITHOUT_EDGES, HALF_PRECISION, LAYERS_WITHOUT_MAPS)


def graph_cautions(curvature: AttentionCurvature) -> Iterator[Caution]:
    """The caution that comes with this kind of curvature, if it has one."""
    if curvature.caution:
        yield Caution(curvature.caution)


def describe_sinks(mass: float, where: str = "") -> str:
    return (
        f"one token draws {mass:.0%} of a head's attention on average{where}, and such sinks "
        "raise curvature"
    )


def _describe_level(record: ProfileRecord, heads: pd.DataFrame) -> str:
    """A finding on the typical curvature of each stack."""
    column = record.curvature.typical_column
    means = heads.groupby("stack", sort=False)[column].mean()
    levels = [
        f"{mean:z.3f} in the {stack} stack" if len(means) > 1 else f"{mean:z.3f}"
        for stack, mean in means.items()
    ]
    verb = "averages" if column == "median" and len(heads) > 1 else "is"
    return (
        f"on {counted(record.inputs.used, 'input')}, the {column} {record.curvature.name} of "
        f"{record.model.full_name} {verb} {listed(levels)}"
    )


def _describe_range(heads_with_edges: pd.DataFrame, heads: pd.DataFrame, column: str) -> str:
    """A finding on the least and the most curved head, if there are several heads."""
    if len(heads_with_edges) == 1:
        return ""
    lowest = heads_with_edges.loc[heads_with_edges[column].idxmin()]
    highest = heads_with_edges.loc[heads_with_edges[column].idxmax()]
    shown_values = heads_with_edges[column].map("{:z.3f}".format)
    if shown_values.nunique() == 1:
        return "it is alike in every head that has edges"

    def describe(head: pd.Series) -> str:
        shown_value = shown_values[head.name]
        tie_count = int((shown_values == shown_value).sum()) - 1
        ties = f", and {counted(tie_count, 'other head')}" if tie_count else ""
        return f"{shown_value} ({place_name(head, heads)}{ties})"

    caveat = overlap_caveat(lowest, highest) if column == "mean" else ""
    return f"its heads range from {describe(lowest)} to {describe(highest)}{caveat}"


def _describe_measures(heads: pd.DataFrame, column: str, measures: list[str]) -> list[str]:
    """A finding on the measure that follows curvature most closely, or else on their means."""
    correlations: dict[str, float] = {}
    for measure in measures:
        if heads[measure].count() >= _FEWEST_HEADS_TO_CORRELATE:
            correlation = rank_correlation(heads[measure], heads[column])
            if correlation is not None:
                correlations[measure] = correlation
    if not correlations:
        means = heads[[name for name in ("entropy", "sink_mass") if name in measures]].mean()
        levels = [f"{name_in_prose(name)} is {mean:.3f}" for name, mean in means.dropna().items()]
        return [f"on the same maps, the mean {listed(levels)}"] if levels else []
    closest = max(correlations, key=lambda name: abs(correlations[name]))
    finding = (
        f"of the other measures, {name_in_prose(closest)} follows curvature most closely (rank "
        f"correlation {correlations[closest]:+.2f} over {heads[closest].count():,} heads)"
    )
    if abs(correlations[closest]) >= _SAME_RANKING:
        finding += ", so curvature adds little to it in ranking the heads"
    return [finding]
