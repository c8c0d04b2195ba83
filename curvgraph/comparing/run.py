"""Comparing two profiles head by head, with intervals and tests over their inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from curvgraph.columns import HEAD, ROUNDING, Head, TableSchema
from curvgraph.comparing.columns import HEADS, LAYERS, MEASURE_ENDINGS
from curvgraph.comparing.differences import is_significant
from curvgraph.comparing.record import TOO_FEW_SOURCES, ComparisonRecord
from curvgraph.comparing.result import Comparison
from curvgraph.contents import WRITTEN_BY_THE_MODEL
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec
from curvgraph.inputs.related import describe_sources
from curvgraph.notes import UNPAIRED, Note, warning
from curvgraph.options.recording import option_differences
from curvgraph.profiling.record import ProfileRecord, ProfileSummary, describe_layers_without_maps
from curvgraph.profiling.result import Report
from curvgraph.reporting.examples import head_of, with_heads
from curvgraph.runs.records import library_versions, now
from curvgraph.runs.tables import make_table, pieces_of
from curvgraph.statistics.intervals import spread_of_mean
from curvgraph.statistics.permutation import p_values
from curvgraph.statistics.sources import sources_of

# With fewer sources a permutation test cannot reach 5%.
_FEWEST_SOURCES = {"paired": 6, "unpaired": 4}


class Match(NamedTuple):
    """What one row of a comparison compares."""

    place: dict[str, Any]  # the row's leading columns
    heads_a: list[Head]
    heads_b: list[Head]


class _Side:
    """One run, as an array (inputs, heads) for the mean curvature and for each measure."""

    def __init__(self, report: Report, name: str, measures: Iterable[str]) -> None:
        self.record = report.record
        self.name = name
        heads = pd.MultiIndex.from_frame(report.heads[HEAD])
        self.head_indices: dict[Head, int] = {head: k for k, head in enumerate(heads)}
        self.slices = dict(iter(report.distributions.groupby(HEAD).curvature))
        # In the order of their checksums, the same inputs line up in both runs.
        self.inputs = report.inputs.sort_values("checksum", kind="stable")
        self.checksums = self.inputs.checksum.tolist()
        self.sources = sources_of(self.inputs)
        self.values = {
            column: np.full((len(self.inputs), len(heads)), np.nan)
            for column in ("mean", *measures)
        }
        self.mean_tokens = 0.0
        positions = pd.Index(self.inputs.input)
        samples = report._table("samples")
        for piece in pieces_of(samples):
            input_of_sample = positions.get_indexer(piece.input)
            head_of_sample = heads.get_indexer(pd.MultiIndex.from_frame(piece[HEAD]))
            for column, values in self.values.items():
                values[input_of_sample, head_of_sample] = piece[column]
            self.mean_tokens += piece.n_tokens.sum() / len(samples)

    def head_counts(self, stack: str) -> dict[int, int]:
        """The number of heads in each layer that has attention, measured or not."""
        return {
            layer: count
            for (name, layer), count in self.record.head_counts.items()
            if name == stack
        }

    def depths(self, stack: str) -> dict[int, Fraction]:
        """Where the middle of each attention layer lies, from 0 at the input to 1 at the output."""
        layer_count = self.record.stacks[stack].depth
        return {
            layer: Fraction(2 * layer + 1, 2 * layer_count) for layer in self.head_counts(stack)
        }

    def heads_of(self, stack: str, layer: int) -> list[Head]:
        """The measured heads of one layer."""
        return [
            (head_stack, head_layer, head)
            for head_stack, head_layer, head in self.head_indices
            if (head_stack, head_layer) == (stack, layer)
        ]

    def mean_of(self, heads: Sequence[Head], column: str) -> np.ndarray:
        """Each input's mean over those of the heads that have a value, or NaN if none has."""
        values = self.values[column][:, [self.head_indices[head] for head in heads]]
        counts = (~np.isnan(values)).sum(1)
        return np.asarray(np.nansum(values, 1) / np.where(counts, counts, np.nan))

    def slices_of(self, heads: Sequence[Head]) -> np.ndarray:
        """The means of these heads' slices, which stand for the curvatures of their edges."""
        return np.concatenate([self.slices.get(head, []) for head in heads])


def compare_profiles(
    reports: tuple[Report, Report], names: tuple[str, str], seed: int
) -> Comparison:
    """Compare the second profile, B, with the first, A. `seed` seeds the permutation tests."""
    report_a, report_b = reports
    name_a, name_b = names
    measures = {
        name: measure
        for name, measure in report_a.record.measures.items()
        if name in report_b.record.measures
    }
    first = _Side(report_a, name_a, measures)
    second = _Side(report_b, name_b, measures)
    _require_same_graph(first.record, second.record)
    paired = first.checksums == second.checksums
    if paired:
        first.sources = second.sources = sources_of(first.inputs, second.inputs)
    head_matches, layer_matches = _match_heads_and_layers(first, second)
    tables = {
        schema.name: _difference_table(schema, matches, first, second, paired, seed)
        for schema, matches in ((HEADS, head_matches), (LAYERS, layer_matches))
    }
    matched_heads = {head for match in head_matches for head in match.heads_a}
    examples = _shared_examples(report_a, report_b, matched_heads)
    record = ComparisonRecord(
        a=ProfileSummary.extending(first.record, name=first.name),
        b=ProfileSummary.extending(second.record, name=second.name),
        created=now(),
        paired=paired,
        seed=seed,
        notes=list(dict.fromkeys(_notes(first, second, paired, has_heads=bool(head_matches)))),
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


def _require_same_graph(first: ProfileRecord, second: ProfileRecord) -> None:
    differences = option_differences(asdict(first.spec), asdict(second.spec), GraphSpec)
    differences += first.differences_in(second, ["graph", "segment"])
    if set(WRITTEN_BY_THE_MODEL) & set((first.segment or "").split(":")):
        differences += first.differences_in(second, ["answer_queries"])
    if first.has_geodesic_edges_only != second.has_geodesic_edges_only:
        differences.append(f"edges {first.edges} against {second.edges}")
    if differences:
        raise CurvgraphError(
            f"The runs measure different things ({'; '.join(differences)}): "
            "profile both with the same options."
        )


def _match_heads_and_layers(first: _Side, second: _Side) -> tuple[list[Match], list[Match]]:
    """The matches of heads, in stacks of the same shape, and those of layers, by their depth."""
    stacks_a, stacks_b = list(first.record.stacks), list(second.record.stacks)
    if len(stacks_a) == len(stacks_b) == 1:
        stack_pairs = [(stacks_a[0], stacks_b[0])]
    else:
        stack_pairs = [(stack, stack) for stack in stacks_a if stack in stacks_b]
    head_matches: list[Match] = []
    layer_matches: list[Match] = []
    for stack_a, stack_b in stack_pairs:
        counts_a, counts_b = first.head_counts(stack_a), second.head_counts(stack_b)
        if not counts_a or not counts_b:
            continue
        has_same_shape = stack_a == stack_b and counts_a == counts_b
        stack = stack_a if stack_a == stack_b else f"{stack_a} and {stack_b}"
        depths_a, depths_b = first.depths(stack_a), second.depths(stack_b)
        # Each layer of the deeper stack gets a row.
        for depth in max(depths_a, depths_b, key=len).values():
            layer_a = _layer_nearest(depth, depths_a)
            layer_b = _layer_nearest(depth, depths_b)
            heads_a = first.heads_of(stack_a, layer_a)
            heads_b = second.heads_of(stack_b, layer_b)
            if has_same_shape:
                heads_a = heads_b = [head for head in heads_a if head in heads_b]
                head_matches += [
                    Match(dict(zip(HEAD, head, strict=True)), [head], [head]) for head in heads_a
                ]
            if heads_a and heads_b:
                place = {"stack": stack, "layer_a": layer_a, "layer_b": layer_b}
                layer_matches.append(Match(place | {"depth": float(depth)}, heads_a, heads_b))
    if not layer_matches:
        raise CurvgraphError(
            "The runs have no stack, layer and head in common: "
            "profile both on the same kind of data, with the same --layers and --heads."
        )
    return head_matches, layer_matches


def _layer_nearest(depth: Fraction, depths: dict[int, Fraction]) -> int:
    """The layer that lies nearest to `depth`. Of two that are equally near, the later one."""
    return min(depths, key=lambda layer: (abs(depths[layer] - depth), -layer))


def _difference_table(
    schema: TableSchema,
    matches: Sequence[Match],
    first: _Side,
    second: _Side,
    paired: bool,
    seed: int,
) -> pd.DataFrame:
    """A row for each match, with the difference in curvature and then in each measure."""
    sources = first.sources, second.sources
    rows_by_column = {}
    for column in first.values:
        a = np.array([first.mean_of(match.heads_a, column) for match in matches]).T
        b = np.array([second.mean_of(match.heads_b, column) for match in matches]).T
        rows_by_column[column] = _test_differences(a, b, sources, paired, seed) if matches else []
    curvature_rows = rows_by_column.pop("mean")
    for row, match in zip(curvature_rows, matches, strict=True):
        row |= match.place
        if "difference" in row:
            row["wasserstein"] = wasserstein_distance(
                first.slices_of(match.heads_a), second.slices_of(match.heads_b)
            )
    table = make_table(schema, curvature_rows).assign(significant=is_significant)
    for measure, measure_rows in rows_by_column.items():
        names = {column: measure + ending for ending, column in MEASURE_ENDINGS.items()}
        table = table.join(make_table(schema.select(*names), measure_rows).rename(columns=names))
    return table


def _test_differences(
    a: np.ndarray, b: np.ndarray, sources: tuple[np.ndarray, np.ndarray], paired: bool, seed: int
) -> list[dict[str, Any]]:
    """For each match, a row with both means, their difference, its interval and its p-values.

    `a` and `b` have the shape (inputs, matches).
    """
    if paired:  # An input counts only where it has a value in both runs.
        a[np.isnan(b)] = np.nan
        b[np.isnan(a)] = np.nan
    sources_a, sources_b = sources
    tested_b = b
    if paired:  # Two kernels round the same map differently, and that is no difference to test.
        has_changed = (np.abs(b - a) > ROUNDING * np.maximum(np.abs(a), 1)).any(0)
        tested_b = np.where(has_changed, b, a)
    p_plain, p_adjusted = p_values(a, tested_b, sources, paired, seed)
    rows = []
    for k in range(a.shape[1]):
        in_a, in_b = ~np.isnan(a[:, k]), ~np.isnan(b[:, k])
        values_a, values_b = a[in_a, k], b[in_b, k]
        row: dict[str, Any] = {"n_inputs_a": len(values_a), "n_inputs_b": len(values_b)}
        if len(values_a):
            row["mean_a"] = values_a.mean()
        if len(values_b):
            row["mean_b"] = values_b.mean()
        if len(values_a) and len(values_b):
            row["difference"] = values_b.mean() - values_a.mean()
            if paired:
                spread = spread_of_mean(values_b - values_a, sources_a[in_a])
            else:
                spread = spread_of_mean(values_b, sources_b[in_b])
                spread -= spread_of_mean(values_a, sources_a[in_a])
            if interval := spread.around(row["difference"]):
                row |= interval | {"p_value": p_plain[k], "p_adjusted": p_adjusted[k]}
        rows.append(row)
    return rows


def _notes(first: _Side, second: _Side, paired: bool, has_heads: bool) -> Iterator[Note]:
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
    if first.record.generate or second.record.generate:
        yield warning(
            "answers-differ",
            "Each run has its own answers, so a difference may come from what was said.",
        )
    for side in (first, second):
        yield from describe_layers_without_maps(side.record.stacks)
    if not has_heads:
        yield Note(
            "matched-by-depth",
            "The models differ in shape, so layers are matched by relative depth.",
        )
    elif first.record.model.type != second.record.model.type:
        yield warning(
            "matched-by-number",
            "Heads are matched by number, which means little between unrelated models.",
        )
    tokens_a, tokens_b = first.mean_tokens, second.mean_tokens
    if abs(tokens_a - tokens_b) > 0.1 * max(tokens_a, tokens_b):
        yield warning(
            "graph-sizes-differ",
            f"Graphs have {tokens_a:.0f} tokens on average in A and {tokens_b:.0f} in B, "
            "and curvature depends on that.",
        )
