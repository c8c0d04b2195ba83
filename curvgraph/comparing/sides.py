"""One side of a comparison: a profile, or a set of them."""

import copy
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from fractions import Fraction
from typing import Self

import numpy as np
import pandas as pd

from curvgraph.columns import HEAD, Head
from curvgraph.contents import WRITTEN_BY_THE_MODEL
from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec
from curvgraph.notes import Note, warning
from curvgraph.options.recording import option_differences
from curvgraph.profiling.record import (
    MeasureRecord,
    ProfileRecord,
    describe_layers_without_maps,
)
from curvgraph.profiling.result import Report
from curvgraph.runs.tables import pieces_of
from curvgraph.statistics.sources import sources_of


class Side:
    """An array (units, heads) for the mean curvature and for each measure.

    The units are the inputs of one profile, or the profiles of a set.
    """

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

    @classmethod
    def of_runs(cls, runs: Sequence[Self], name: str) -> Self:
        """Join runs that have the same heads. Each run's mean over its inputs is one unit."""
        side = copy.copy(runs[0])
        side.name = name
        side.sources = np.arange(len(runs))
        side.values = {
            column: pd.DataFrame(
                [pd.DataFrame(run.values[column]).mean() for run in runs]
            ).to_numpy()
            for column in side.values
        }
        side.slices = {
            head: np.concatenate([run.slices_of([head]) for run in runs]) for head in side.slices
        }
        side.mean_tokens = float(np.mean([run.mean_tokens for run in runs]))
        return side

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
        """Each unit's mean over those of the heads that have a value, or NaN if none has."""
        values = self.values[column][:, [self.head_indices[head] for head in heads]]
        counts = (~np.isnan(values)).sum(1)
        return np.asarray(np.nansum(values, 1) / np.where(counts, counts, np.nan))

    def slices_of(self, heads: Sequence[Head]) -> np.ndarray:
        """The means of these heads' slices, which stand for the curvatures of their edges."""
        return np.concatenate([self.slices.get(head, []) for head in heads])


def require_same_graph(first: ProfileRecord, second: ProfileRecord) -> None:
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


def shared_measures(reports: Sequence[Report]) -> dict[str, MeasureRecord]:
    return {
        name: measure
        for name, measure in reports[0].record.measures.items()
        if all(name in report.record.measures for report in reports)
    }


def notes_on_models(first: Side, second: Side, has_heads: bool) -> Iterator[Note]:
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
