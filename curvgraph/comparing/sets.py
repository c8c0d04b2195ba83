"""Comparing two sets of profiles, with the run as the unit."""

from collections.abc import Iterator, Mapping
from itertools import combinations
from typing import NamedTuple

from curvgraph.comparing.record import ComparisonRecord, RunInSet
from curvgraph.comparing.result import Comparison
from curvgraph.comparing.sides import Side, notes_on_models, require_same_graph, shared_measures
from curvgraph.comparing.tables import difference_tables
from curvgraph.errors import CurvgraphError
from curvgraph.notes import UNPAIRED, Note, warning
from curvgraph.profiling.record import ProfileSummary
from curvgraph.profiling.result import Report
from curvgraph.runs.records import library_versions, now
from curvgraph.statistics.student import student_p_values


class RunSet(NamedTuple):
    name: str
    runs: list[tuple[Report, str]]  # each profile, with its name


def compare_sets(set_a: RunSet, set_b: RunSet, seed: int) -> Comparison:
    """Compare the second set, B, with the first, A. Runs are paired if the sets' seeds agree."""
    measures = shared_measures([report for report, _ in (*set_a.runs, *set_b.runs)])
    runs = {
        letter: sorted(
            (Side(report, name, measures) for report, name in run_set.runs),
            key=lambda run: run.record.seed,
        )
        for letter, run_set in (("a", set_a), ("b", set_b))
    }
    for letter, runs_of_set in runs.items():
        _require_replicates(letter.upper(), runs_of_set)
    first, second = Side.of_runs(runs["a"], set_a.name), Side.of_runs(runs["b"], set_b.name)
    require_same_graph(first.record, second.record)
    seeds_a, seeds_b = ([run.record.seed for run in runs[letter]] for letter in "ab")
    paired = seeds_a == seeds_b and len(set(seeds_a)) == len(seeds_a)
    # Only the plain interval agrees with Student's test about which rows differ from 0.
    tables = difference_tables(first, second, paired, student_p_values, allow_for_skew=False)
    has_heads = not tables["heads"].empty
    record = ComparisonRecord(
        a=ProfileSummary.extending(first.record, name=first.name),
        b=ProfileSummary.extending(second.record, name=second.name),
        sets={
            letter: [RunInSet(name=run.name, seed=run.record.seed) for run in runs_of_set]
            for letter, runs_of_set in runs.items()
        },
        created=now(),
        paired=paired,
        seed=seed,
        notes=list(dict.fromkeys([*_notes(runs), *notes_on_models(first, second, has_heads)])),
        measures=measures,
        versions=library_versions(),
    )
    return Comparison(record, tables)


def _require_replicates(letter: str, runs: list[Side]) -> None:
    first, *others = runs
    if not others:
        raise CurvgraphError(
            f"The set {letter} has one run, which cannot show how far seeds differ: give each set "
            "at least two, or compare two single runs."
        )
    for other in others:
        require_same_graph(first.record, other.record)
        if other.head_indices != first.head_indices:
            raise CurvgraphError(
                f"In the set {letter}, {other.name} has other heads than {first.name}: give runs "
                "of one model, profiled with the same --layers and --heads."
            )
    for run, other in combinations(runs, 2):
        if _have_one_model(run, other) and run.checksums == other.checksums:
            raise CurvgraphError(
                f"In the set {letter}, {run.name} and {other.name} are the same model on the same "
                "inputs: leave one out."
            )


def _have_one_model(run: Side, other: Side) -> bool:
    return run.record.model.checksum == other.record.model.checksum


def _notes(runs: Mapping[str, list[Side]]) -> Iterator[Note]:
    inputs_a, inputs_b = ({tuple(run.checksums) for run in runs[letter]} for letter in "ab")
    if inputs_a != inputs_b:
        yield warning(UNPAIRED, "The sets' inputs differ, so a difference may come from the data.")
    for letter, runs_of_set in runs.items():
        if any(_have_one_model(*pair) for pair in combinations(runs_of_set, 2)):
            yield warning(
                "same-weights",
                f"Some runs of {letter.upper()} have the same weights, so they show how far inputs "
                "differ, and not how far trainings do.",
            )
