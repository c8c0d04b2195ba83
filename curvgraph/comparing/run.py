"""Comparing two profiles head by head, with intervals and tests over their inputs."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from curvgraph.columns import HEAD, Head
from curvgraph.comparing.record import TOO_FEW_SOURCES, ComparisonRecord
from curvgraph.comparing.result import Comparison
from curvgraph.comparing.sides import Side, notes_on_models, require_same_graph, shared_measures
from curvgraph.comparing.tables import difference_tables
from curvgraph.inputs.related import describe_sources
from curvgraph.notes import UNPAIRED, Note, warning
from curvgraph.profiling.record import ProfileSummary
from curvgraph.profiling.result import Report
from curvgraph.reporting.examples import head_of, with_heads
from curvgraph.runs.records import library_versions, now
from curvgraph.statistics.permutation import p_values
from curvgraph.statistics.sources import sources_of

# With fewer sources a permutation test cannot reach 5%.
_FEWEST_SOURCES = {"paired": 6, "unpaired": 4}


def compare_profiles(
    reports: tuple[Report, Report], names: tuple[str, str], seed: int
) -> Comparison:
    """Compare the second profile, B, with the first, A. `seed` seeds the permutation tests."""
    report_a, report_b = reports
    name_a, name_b = names
    measures = shared_measures(reports)
    first = Side(report_a, name_a, measures)
    second = Side(report_b, name_b, measures)
    require_same_graph(first.record, second.record)
    paired = first.checksums == second.checksums
    if paired:
        first.sources = second.sources = sources_of(first.inputs, second.inputs)
    tables = difference_tables(
        first, second, paired, partial(p_values, seed=seed), allow_for_skew=True
    )
    matched_heads = set(tables["heads"][HEAD].itertuples(index=False, name=None))
    examples = _shared_examples(report_a, report_b, matched_heads)
    record = ComparisonRecord(
        a=ProfileSummary.extending(first.record, name=first.name),
        b=ProfileSummary.extending(second.record, name=second.name),
        created=now(),
        paired=paired,
        seed=seed,
        notes=list(dict.fromkeys(_notes(first, second, paired, has_heads=bool(matched_heads)))),
        measures=measures,
        examples=len(examples),
        versions=library_versions(),
    )
    return Comparison(record, tables, {"examples": examples})


def _examples_by_checksum(report: Report) -> dict[str, Any]:
    checksums = dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
    return {checksums[example["input"]]: example for example in report._examples}


def _shared_examples(first: Report, second: Report, heads: set[Head]) -> list[dict[str, Any]]:
    """The inputs that are examples of both runs, each with those `heads` that both show on it."""
    examples_a = _examples_by_checksum(first)
    examples_b = _examples_by_checksum(second)
    pairs = []
    for checksum, example_a in examples_a.items():
        if checksum not in examples_b:
            continue
        example_b = examples_b[checksum]
        heads_a = set(map(head_of, example_a["heads"]))
        heads_b = set(map(head_of, example_b["heads"]))
        if shared_heads := heads & heads_a & heads_b:
            is_shared = shared_heads.__contains__
            pairs.append(
                {"a": with_heads(example_a, is_shared), "b": with_heads(example_b, is_shared)}
            )
    return pairs


def _notes(first: Side, second: Side, paired: bool, has_heads: bool) -> Iterator[Note]:
    if not paired:
        shared = len(set(first.checksums) & set(second.checksums))
        yield warning(
            UNPAIRED,
            f"The inputs differ ({shared:,} are in both runs), so they are not paired, and a "
            "difference may come from the data.",
        )
    for side in (first, second):
        yield from describe_sources(side.sources)
    fewest = _FEWEST_SOURCES["paired" if paired else "unpaired"]
    if min(len(set(side.sources)) for side in (first, second)) < fewest:
        yield warning(
            TOO_FEW_SOURCES, f"Fewer than {fewest} independent inputs are too few for significance."
        )
    yield from notes_on_models(first, second, has_heads)
