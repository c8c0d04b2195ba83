"""Where two profiles differ, and whether by more than their inputs do."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy.stats import wasserstein_distance

from curvgraph.errors import CurvgraphError
from curvgraph.profiling.identity import graph_differences
from curvgraph.profiling.significance import p_values
from curvgraph.profiling.statistics import interval
from curvgraph.reporting.comparison import Comparison
from curvgraph.reporting.records import library_versions, now
from curvgraph.reporting.report import Report
from curvgraph.reporting.result import table_of
from curvgraph.reporting.schema import COMPARISON_COLUMNS, HEAD, make_table
from curvgraph.reporting.tables import pieces_of

Head = tuple[str, int, int]
# The leading columns of a row, and the heads of A and of B that it compares.
Match = tuple[dict[str, Any], list[Head], list[Head]]

_LEVEL = 0.05
# A model's own float32 rounding moves a mean by less than this.
_ROUNDING = 1e-5
# With fewer inputs a permutation test cannot reach the level.
_FEWEST_INPUTS = {True: 6, False: 4}
_DESCRIBED = ("model", "data", "inputs", "spec", "graph", "edges", "max_length", "seed")


class _Side:
    """One run, as each input's mean for each head."""

    def __init__(self, report: Report, name: str) -> None:
        self.run, self.name = report.run, name
        heads = pd.MultiIndex.from_frame(report.heads[HEAD])
        self.columns: dict[Head, int] = {head: k for k, head in enumerate(heads)}
        self.slices = dict(iter(report.distributions.groupby(HEAD).curvature))
        # In the order of their checksums, the same inputs line up.
        inputs = report.inputs.sort_values("checksum", kind="stable")
        self.checksums, positions = inputs.checksum.tolist(), pd.Index(inputs.input)
        self.means = np.full((len(inputs), len(heads)), np.nan)
        self.tokens = 0.0
        for piece in pieces_of(samples := table_of(report, "samples")):
            columns = heads.get_indexer(pd.MultiIndex.from_frame(piece[HEAD]))
            self.means[positions.get_indexer(piece.input), columns] = piece["mean"]
            self.tokens += piece.n_tokens.sum() / len(samples)

    def shape(self, stack: str) -> list[int]:
        """The number of heads in each layer of the model, measured or not."""
        return list(self.run["stacks"][stack]["heads"])

    def heads_of(self, stack: str, layer: int) -> list[Head]:
        return [head for head in self.columns if head[:2] == (stack, layer)]

    def mean_of(self, heads: Sequence[Head]) -> np.ndarray:
        values = self.means[:, [self.columns[head] for head in heads]]
        counts = (~np.isnan(values)).sum(1)
        return np.asarray(np.nansum(values, 1) / np.where(counts, counts, np.nan))

    def edges_of(self, heads: Sequence[Head]) -> np.ndarray:
        return np.concatenate([self.slices.get(head, []) for head in heads])


def compare_profiles(
    reports: tuple[Report, Report], names: tuple[str, str], seed: int
) -> Comparison:
    first, second = map(_Side, reports, names)
    _require_same_graph(first.run, second.run)
    paired = first.checksums == second.checksums
    heads, layers = _matches(first, second)
    tables = {
        name: make_table(COMPARISON_COLUMNS[name], _rows(matches, first, second, paired, seed))
        for name, matches in (("heads", heads), ("layers", layers))
    }
    record: dict[str, Any] = {
        name: {"name": side.name} | {key: side.run[key] for key in _DESCRIBED}
        for name, side in (("a", first), ("b", second))
    }
    notes = _notes(first, second, paired, bool(heads))
    record |= {"created": now(), "paired": paired, "seed": seed, "notes": notes}
    return Comparison(record | {"versions": library_versions()}, tables)


def _require_same_graph(first: Mapping[str, Any], second: Mapping[str, Any]) -> None:
    found = graph_differences(first, second)
    # Drawn edges estimate all edges, but the geodesic ones are another population.
    if (first["edges"] == "geodesic") != (second["edges"] == "geodesic"):
        found.append(f"edges {first['edges']} against {second['edges']}")
    if found:
        raise CurvgraphError(
            f"The runs measure different things ({'; '.join(found)}): "
            "profile both with the same options."
        )


def _matches(first: _Side, second: _Side) -> tuple[list[Match], list[Match]]:
    stacks_a, stacks_b = list(first.run["stacks"]), list(second.run["stacks"])
    pairs = [(stack, stack) for stack in stacks_a if stack in stacks_b]
    if len(stacks_a) == len(stacks_b) == 1:
        pairs = [(stacks_a[0], stacks_b[0])]
    heads: list[Match] = []
    layers: list[Match] = []
    for stack_a, stack_b in pairs:
        shape_a, shape_b = first.shape(stack_a), second.shape(stack_b)
        is_alike = (stack_a, shape_a) == (stack_b, shape_b)
        stack = stack_a if stack_a == stack_b else f"{stack_a} and {stack_b}"
        count = max(len(shape_a), len(shape_b))
        for middle in range(1, 2 * count, 2):  # Of each layer of the deeper model, in halves.
            layer_a, layer_b = (middle * len(shape) // (2 * count) for shape in (shape_a, shape_b))
            of_a, of_b = first.heads_of(stack_a, layer_a), second.heads_of(stack_b, layer_b)
            if is_alike:
                of_a = of_b = [head for head in of_a if head in of_b]
                heads += [(dict(zip(HEAD, head, strict=True)), [head], [head]) for head in of_a]
            if of_a and of_b:
                place = {"stack": stack, "layer_a": layer_a, "layer_b": layer_b}
                layers.append((place | {"depth": middle / (2 * count)}, of_a, of_b))
    if not layers:
        raise CurvgraphError(
            "The runs have no stack, layer and head in common: "
            "profile both on the same kind of data, with the same --layers and --heads."
        )
    return heads, layers


def _rows(
    matches: Sequence[Match], first: _Side, second: _Side, paired: bool, seed: int
) -> list[dict[str, Any]]:
    if not matches:
        return []
    a = np.column_stack([first.mean_of(heads) for _, heads, _ in matches])
    b = np.column_stack([second.mean_of(heads) for _, _, heads in matches])
    if paired:  # An input counts only where it has edges in both runs.
        a[np.isnan(b)] = b[np.isnan(a)] = np.nan
    plain, adjusted = p_values(a, b, paired, seed)
    rows = []
    for k, (place, of_a, of_b) in enumerate(matches):
        before, after = (values[~np.isnan(values)] for values in (a[:, k], b[:, k]))
        row = place | {"n_inputs_a": len(before), "n_inputs_b": len(after), "significant": False}
        row |= {name: x.mean() for name, x in (("mean_a", before), ("mean_b", after)) if len(x)}
        if len(before) and len(after):
            row["difference"] = after.mean() - before.mean()
            row["wasserstein"] = wasserstein_distance(first.edges_of(of_a), second.edges_of(of_b))
        if len(before) > 1 and len(after) > 1:
            row |= interval(after - before, seed) if paired else interval(after, seed, before)
            row |= {"p_value": plain[k], "p_adjusted": adjusted[k]}
            row["significant"] = adjusted[k] <= _LEVEL and abs(row["difference"]) > _ROUNDING
        rows.append(row)
    return rows


def _notes(first: _Side, second: _Side, paired: bool, has_heads: bool) -> list[str]:
    notes = []
    if not paired:
        shared = len(set(first.checksums) & set(second.checksums))
        notes.append(
            f"The inputs differ ({shared:,} are in both runs), so they are not paired, and a "
            "difference may come from the data."
        )
    if min(len(first.checksums), len(second.checksums)) < _FEWEST_INPUTS[paired]:
        notes.append(f"Fewer than {_FEWEST_INPUTS[paired]} inputs are too few for significance.")
    if not has_heads:
        notes.append("The models differ in shape, so layers are matched by relative depth.")
    elif first.run["model"]["type"] != second.run["model"]["type"]:
        notes.append("Heads are matched by number, which means little between unrelated models.")
    if abs(first.tokens - second.tokens) > 0.1 * max(first.tokens, second.tokens):
        notes.append(
            f"Graphs have {first.tokens:.0f} tokens on average in A and {second.tokens:.0f} in B, "
            "and curvature depends on that."
        )
    return notes
