"""Comparing two profiles head by head, with intervals and tests over their inputs."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from curvgraph.columns import HEAD, Head, TableSchema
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
from curvgraph.reporting.examples import place_of, with_heads
from curvgraph.runs.records import library_versions, now
from curvgraph.runs.tables import make_table, pieces_of
from curvgraph.statistics.intervals import spread_of_mean
from curvgraph.statistics.permutation import p_values
from curvgraph.statistics.sources import sources_of

# The leading columns of a row, and the heads of A and of B that it compares.
Match = tuple[dict[str, Any], list[Head], list[Head]]

# With fewer sources a permutation test cannot reach 5%.
_FEWEST_SOURCES = {"paired": 6, "unpaired": 4}


class _Side:
    """One run, as an array (inputs, heads) for the mean curvature and for each measure."""

    def __init__(self, report: Report, name: str, measures: Iterable[str]) -> None:
        self.record, self.name = report.record, name
        heads = pd.MultiIndex.from_frame(report.heads[HEAD])
        self.columns: dict[Head, int] = {head: k for k, head in enumerate(heads)}
        self.slices = dict(iter(report.distributions.groupby(HEAD).curvature))
        # In the order of their checksums, the same inputs line up.
        inputs = report.inputs.sort_values("checksum", kind="stable")
        self.checksums, positions = inputs.checksum.tolist(), pd.Index(inputs.input)
        self.inputs, self.sources = inputs, sources_of(inputs)
        self.values = {m: np.full((len(inputs), len(heads)), np.nan) for m in ("mean", *measures)}
        self.tokens = 0.0
        for piece in pieces_of(samples := report._table("samples")):
            columns = heads.get_indexer(pd.MultiIndex.from_frame(piece[HEAD]))
            for column, values in self.values.items():
                values[positions.get_indexer(piece.input), columns] = piece[column]
            self.tokens += piece.n_tokens.sum() / len(samples)

    def shape(self, stack: str) -> dict[int, int]:
        """The number of heads in each layer that has attention, measured or not."""
        return {layer: n for (name, layer), n in self.record.head_counts.items() if name == stack}

    def depths(self, stack: str) -> dict[int, Fraction]:
        """Where the middle of each of those layers lies, from 0 at the input to 1 at the output."""
        layers = self.shape(stack)
        count = self.record.stacks[stack].depth
        return {layer: Fraction(2 * layer + 1, 2 * count) for layer in layers}

    def heads_of(self, stack: str, layer: int) -> list[Head]:
        return [head for head in self.columns if head[:2] == (stack, layer)]

    def mean_of(self, heads: Sequence[Head], column: str) -> np.ndarray:
        values = self.values[column][:, [self.columns[head] for head in heads]]
        counts = (~np.isnan(values)).sum(1)
        return np.asarray(np.nansum(values, 1) / np.where(counts, counts, np.nan))

    def edges_of(self, heads: Sequence[Head]) -> np.ndarray:
        return np.concatenate([self.slices.get(head, []) for head in heads])


def compare_profiles(
    reports: tuple[Report, Report], names: tuple[str, str], seed: int
) -> Comparison:
    of_a, of_b = (report.record.measures for report in reports)
    measures = {name: own for name, own in of_a.items() if name in of_b}
    first, second = map(_Side, reports, names, [measures] * 2)
    _require_same_graph(first.record, second.record)
    paired = first.checksums == second.checksums
    if paired:
        first.sources = second.sources = sources_of(first.inputs, second.inputs)
    heads, layers = _matches(first, second)
    tables = {
        schema.name: _table(schema, matches, first, second, paired, seed)
        for schema, matches in ((HEADS, heads), (LAYERS, layers))
    }
    examples = _shared_examples(*reports, {head for _, (head,), _ in heads})
    record = ComparisonRecord(
        a=ProfileSummary.extending(first.record, name=first.name),
        b=ProfileSummary.extending(second.record, name=second.name),
        created=now(),
        paired=paired,
        seed=seed,
        notes=list(dict.fromkeys(_notes(first, second, paired, has_heads=bool(heads)))),
        measures=measures,
        examples=len(examples),
        versions=library_versions(),
    )
    return Comparison(record, tables, {"examples": examples})


def _examples_by_checksum(report: Report) -> dict[str, Any]:
    checksums = dict(zip(report.inputs.input, report.inputs.checksum, strict=True))
    return {checksums[own["input"]]: own for own in report._examples}


def _shared_examples(first: Report, second: Report, heads: set[Head]) -> list[dict[str, Any]]:
    """The inputs that are examples of both runs, each with those `heads` that both show on it."""
    of_a, of_b = map(_examples_by_checksum, (first, second))
    pairs = []
    for a, b in ((of_a[checksum], of_b[checksum]) for checksum in of_a if checksum in of_b):
        if shared := heads & {*map(place_of, a["heads"])} & {*map(place_of, b["heads"])}:
            a, b = (with_heads(own, shared.__contains__) for own in (a, b))
            pairs.append({"a": a, "b": b})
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


def _matches(first: _Side, second: _Side) -> tuple[list[Match], list[Match]]:
    stacks_a, stacks_b = list(first.record.stacks), list(second.record.stacks)
    pairs = [(stack, stack) for stack in stacks_a if stack in stacks_b]
    if len(stacks_a) == len(stacks_b) == 1:
        pairs = [(stacks_a[0], stacks_b[0])]
    heads: list[Match] = []
    layers: list[Match] = []
    for stack_a, stack_b in pairs:
        shape_a, shape_b = first.shape(stack_a), second.shape(stack_b)
        is_alike = (stack_a, shape_a) == (stack_b, shape_b)
        stack = stack_a if stack_a == stack_b else f"{stack_a} and {stack_b}"
        depths_a, depths_b = first.depths(stack_a), second.depths(stack_b)
        for depth in max(depths_a, depths_b, key=len).values() if shape_a and shape_b else ():
            layer_a, layer_b = (_layer_nearest(depth, depths) for depths in (depths_a, depths_b))
            of_a, of_b = first.heads_of(stack_a, layer_a), second.heads_of(stack_b, layer_b)
            if is_alike:
                of_a = of_b = [head for head in of_a if head in of_b]
                heads += [(dict(zip(HEAD, head, strict=True)), [head], [head]) for head in of_a]
            if of_a and of_b:
                place = {"stack": stack, "layer_a": layer_a, "layer_b": layer_b}
                layers.append((place | {"depth": float(depth)}, of_a, of_b))
    if not layers:
        raise CurvgraphError(
            "The runs have no stack, layer and head in common: "
            "profile both on the same kind of data, with the same --layers and --heads."
        )
    return heads, layers


def _layer_nearest(depth: Fraction, depths: dict[int, Fraction]) -> int:
    return min(depths, key=lambda layer: (abs(depths[layer] - depth), -layer))


def _table(
    schema: TableSchema,
    matches: Sequence[Match],
    first: _Side,
    second: _Side,
    paired: bool,
    seed: int,
) -> pd.DataFrame:
    found = {}
    for column in first.values:
        a = np.array([first.mean_of(heads, column) for _, heads, _ in matches]).T
        b = np.array([second.mean_of(heads, column) for _, _, heads in matches]).T
        found[column] = (
            _tested(a, b, (first.sources, second.sources), paired, seed) if matches else []
        )
    rows = found.pop("mean")
    for row, (place, of_a, of_b) in zip(rows, matches, strict=True):
        row |= place
        if "difference" in row:
            row["wasserstein"] = wasserstein_distance(first.edges_of(of_a), second.edges_of(of_b))
    table = make_table(schema, rows).assign(significant=is_significant)
    for measure, own in found.items():
        names = {column: measure + ending for ending, column in MEASURE_ENDINGS.items()}
        table = table.join(make_table(schema.select(*names), own).rename(columns=names))
    return table


def _tested(
    a: np.ndarray, b: np.ndarray, sources: tuple[np.ndarray, np.ndarray], paired: bool, seed: int
) -> list[dict[str, Any]]:
    """A row for each column of two arrays (inputs, matches)."""
    if paired:  # An input counts only where it has a value in both runs.
        a[np.isnan(b)] = b[np.isnan(a)] = np.nan
    plain, adjusted = p_values(a, b, sources, paired, seed)
    rows = []
    for k in range(a.shape[1]):
        in_a, in_b = ~np.isnan(a[:, k]), ~np.isnan(b[:, k])
        before, after = a[in_a, k], b[in_b, k]
        row: dict[str, Any] = {"n_inputs_a": len(before), "n_inputs_b": len(after)}
        row |= {name: x.mean() for name, x in (("mean_a", before), ("mean_b", after)) if len(x)}
        if len(before) and len(after):
            row["difference"] = after.mean() - before.mean()
            if paired:
                spread = spread_of_mean(after - before, sources[0][in_a])
            else:
                spread = spread_of_mean(after, sources[1][in_b])
                spread -= spread_of_mean(before, sources[0][in_a])
            if interval := spread.around(row["difference"]):
                row |= interval | {"p_value": plain[k], "p_adjusted": adjusted[k]}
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
    if abs(first.tokens - second.tokens) > 0.1 * max(first.tokens, second.tokens):
        yield warning(
            "graph-sizes-differ",
            f"Graphs have {first.tokens:.0f} tokens on average in A and {second.tokens:.0f} in B, "
            "and curvature depends on that.",
        )
