"""The record of a profile, and the parts of it that comparisons and histories keep."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from typing import ClassVar, Literal

import pandas as pd

from curvgraph.columns import Layer
from curvgraph.geometry.spec import DEFAULT_SPEC, EdgeChoice, GraphSpec
from curvgraph.kinds import Kind
from curvgraph.measures.measure import Pool
from curvgraph.notes import Note
from curvgraph.options.values import HeadAddress
from curvgraph.profiling import PROFILE
from curvgraph.profiling.curvature_kinds import AttentionCurvature, curvature_kind
from curvgraph.reporting.phrases import as_ranges
from curvgraph.runs.model_records import (
    InputCounts,
    InputsRead,
    ModelRunPlan,
    RunSummary,
    SkippedInput,
)
from curvgraph.runs.records import RecordPart, stored_as

SINKS = "sinks"
SCORE = "score"
MAPS_WITHOUT_EDGES = "maps-without-edges"
LAYERS_WITHOUT_MAPS = "layers-without-maps"


class MeasureRecord(RecordPart):
    label: str
    pool: Pool
    shown: bool  # whether figures and summaries show it, and not only tables


class StackLayout(RecordPart):
    depth: int  # how many layers the stack has, with attention or not
    layers: list[int]  # the layers that have attention
    heads: list[int]  # how many heads each of those layers has
    # The kernel that the stack ran. With any but "eager", its maps were rebuilt and proved.
    kernel: str = "eager"
    # The rest describes the stack's first graph.
    tokens: int
    special: int | None
    grid: list[int] | None
    windows: int


class ProfiledCounts(InputCounts):
    used: int = stored_as("profiled")


class CurvatureSettings(RecordPart):
    """Which curvature was taken, and on which edges."""

    spec: GraphSpec
    graph: Literal["attention", "grc"]
    edges: EdgeChoice

    @property
    def curvature(self) -> AttentionCurvature:
        return curvature_kind(self.spec, self.graph)

    @property
    def has_geodesic_edges_only(self) -> bool:
        """Whether the run left out non-geodesic edges. A random sample stands for all edges."""
        return self.edges == "geodesic" and not self.curvature.has_only_geodesic_edges

    def describe_graph(self) -> str:
        """How the graph differs from the default one, and which edges were solved."""
        defaults = asdict(DEFAULT_SPEC)
        changes = [self.curvature.graph_name] if self.curvature.graph_name else []
        changes += [
            f"{name} {value}"
            for name, value in asdict(self.spec).items()
            if value != defaults[name]
        ]
        if self.edges == "auto":
            edges = "a stratified sample of the edges of each map"
        elif isinstance(self.edges, int):
            edges = f"{self.edges} edges drawn from each map"
        else:
            edges = f"{self.edges} edges"
        return f"{', '.join(changes) or 'default'}; {edges}"


class ProfilePlan(ModelRunPlan, CurvatureSettings):
    KIND: ClassVar[Kind] = PROFILE

    measures: dict[str, MeasureRecord]
    # The further columns of inputs.csv. Some get their pandas type only when all values are known.
    input_columns: Mapping[str, str | None]
    processes: int
    layers: list[int] | None
    heads: list[int] | list[HeadAddress] | None
    answer_queries: str
    related: str
    save_edges: bool
    save_tokens: bool = False
    examples: int
    max_length: int | None
    # The names under which the model and the data can be read again, unless they were in memory.
    repeated_with: dict[str, str | None] | None = None

    def has_outcome(self, column: str) -> bool:
        """Whether inputs.csv has this column from the profile, and not from the user's data."""
        return column in self.input_columns and column not in (self.data.kept or ())


class ProfileRecord(ProfilePlan, InputsRead):
    input_columns: dict[str, str]
    inputs: ProfiledCounts
    skipped: list[SkippedInput]
    stacks: dict[str, StackLayout]
    left_out: dict[str, list[str]]  # the paths of attention modules that gave no map, by reason

    @property
    def head_counts(self) -> dict[Layer, int]:
        """The number of heads in each layer that has attention, measured or not."""
        return {
            (stack, layer): count
            for stack, layout in self.stacks.items()
            for layer, count in zip(layout.layers, layout.heads, strict=True)
        }


class ProfileSummary(RunSummary, CurvatureSettings):
    """What a comparison keeps of a profile."""

    inputs: ProfiledCounts
    seed: int
    max_length: int | None


def shown_measures(
    measures: Mapping[str, MeasureRecord], rows: pd.DataFrame, ending: str = ""
) -> dict[str, str]:
    """The label of each measure that figures show, if its column in `rows` has any value."""
    with_values = rows.dropna(axis="columns", how="all")
    return {
        name: measure.label
        for name, measure in measures.items()
        if measure.shown and name + ending in with_values
    }


def describe_layers_without_maps(stacks: Mapping[str, StackLayout]) -> Iterator[Note]:
    """A note for each stack of a hybrid model, which has attention in only some layers."""
    for stack, layout in stacks.items():
        if lacking := sorted(set(range(layout.depth)) - set(layout.layers)):
            of_stack = f" of the {stack} stack" if len(stacks) > 1 else ""
            text = f"These layers{of_stack} have no attention map: {as_ranges(lacking)}."
            yield Note(LAYERS_WITHOUT_MAPS, text)
