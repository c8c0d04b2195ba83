"""The answer of a comparison of two profiles: where B differs from A."""

from collections.abc import Iterator, Mapping

import pandas as pd

from curvgraph.comparing.record import TOO_FEW_SOURCES, ComparisonRecord
from curvgraph.measures.registry import name_in_prose
from curvgraph.notes import has_note
from curvgraph.profiling.answer import describe_sinks, graph_cautions
from curvgraph.profiling.curvature_kinds import AttentionCurvature
from curvgraph.reporting.page import Answer
from curvgraph.reporting.phrases import counted, listed, place_name, with_interval
from curvgraph.runs import cautions
from curvgraph.runs.cautions import Caution, compose

# A comparison does not keep its profiles' notes, so it goes by the mean sink mass.
_HEAVY_SINK = 1 / 3
_ENOUGH_RUNS = 5


def answer(record: ComparisonRecord, by_measure: Mapping[str, pd.DataFrame]) -> Answer:
    """Say where B differs from A.

    `by_measure` has the rows of the heads, or of the layers if the models differ in shape.
    """
    a, b = record.a, record.b
    notes = record.notes
    caveats = [
        *cautions.from_notes(notes, *(note.code for note in notes)),  # Each of them is a caution.
        *heavy_sink_cautions(a.curvature, by_measure, "mean_a", "mean_b"),
        *graph_cautions(a.curvature),
        *cautions.about_inputs_of_both(a, b),
    ]
    caveats += seed_cautions(record)
    if record.sets is None and not has_note(notes, TOO_FEW_SOURCES):
        caveats += cautions.about_few_sources(min(a.sources, b.sources))
    findings = _describe_differences(record, by_measure)
    return compose(findings, caveats, notes, [_describe_sides(record)])


def seed_cautions(record: ComparisonRecord) -> Iterator[Caution]:
    """A caution if the comparison rests on few trainings, or on one for each side."""
    a, b = record.a.model, record.b.model
    if record.sets is not None:
        run_count = min(map(len, record.sets.values()))
        if run_count < _ENOUGH_RUNS:
            yield Caution(f"a set of {run_count} runs shows only a large difference")
    elif a.type == b.type and a.checksum != b.checksum:
        yield Caution(
            "each side is one model, and two that differ only in their training seed differ "
            "significantly too, so compare sets of runs before you credit a method"
        )


def _describe_sides(record: ComparisonRecord) -> str:
    if record.sets is None:
        return cautions.describe_both(record.a, record.b, record.paired)
    a, b = (
        f"{side.name} ({counted(len(record.sets[letter]), 'run')} on {side.data.name})"
        for letter, side in (("a", record.a), ("b", record.b))
    )
    pairing = "paired by their seeds" if record.paired else "not paired"
    return f"A is {a} and B is {b}. Tests and intervals are over the runs, which are {pairing}."


def heavy_sink_cautions(
    curvature: AttentionCurvature, by_measure: Mapping[str, pd.DataFrame], *columns: str
) -> Iterator[Caution]:
    """A caution if the mean sink mass is high in one of these columns."""
    has_edges = by_measure["curvature"][list(columns)].notna().any(axis=None)
    if has_edges and curvature.is_raised_by_sinks and "sink_mass" in by_measure:
        means = by_measure["sink_mass"][list(columns)].mean()
        if means.max() > _HEAVY_SINK:
            # The last letter of a column, as in `mean_a`, names its run.
            side = f" in {means.idxmax()[-1].upper()}" if len(columns) > 1 else ""
            yield Caution(describe_sinks(means.max(), side))


def describe_other_measures(by_measure: Mapping[str, pd.DataFrame]) -> str:
    """A parenthesis on how many rows differ in each other measure, to follow curvature's count."""
    counts = {
        name_in_prose(name): rows.significant.sum()
        for name, rows in by_measure.items()
        if name != "curvature"
    }
    if not counts:
        return ""
    if not any(counts.values()):
        return " (the other measures in none)"
    return f" ({listed(f'{name} in {count}' for name, count in counts.items())})"


def _describe_differences(
    record: ComparisonRecord, by_measure: Mapping[str, pd.DataFrame]
) -> list[str]:
    rows = by_measure["curvature"]
    unit = "head" if "head" in rows else "layer"
    compared = rows.dropna(subset="difference")
    if compared.empty:
        return [f"no {unit} has edges in both runs, so their curvature cannot be compared"]
    means = (
        f"the mean {record.a.curvature.name} is {compared.mean_a.mean():z.3f} in A "
        f"({record.a.name}) and {compared.mean_b.mean():z.3f} in B ({record.b.name})"
    )
    if unit == "layer":
        means += " over the matched layers"
    if not rows.p_adjusted.count():
        return [means, "no difference can be tested"]
    count = f"{rows.significant.sum()} of {counted(len(rows), unit)}"
    findings = [means, f"it differs significantly in {count}{describe_other_measures(by_measure)}"]
    significant = rows[rows.significant]
    if len(significant):
        largest = significant.loc[significant.difference.abs().idxmax()]
        name = place_name(largest, rows) if unit == "head" else _name_layer_pair(largest, rows)
        difference = with_interval(largest, "difference", "+#.3g")
        findings.append(f"the largest significant difference, B − A, is {difference} in {name}")
    return findings


def _name_layer_pair(row: pd.Series, rows: pd.DataFrame) -> str:
    layer_of_a = place_name({"stack": row["stack"], "layer": row.layer_a}, rows)
    return f"{layer_of_a} of A against layer {row.layer_b} of B"
