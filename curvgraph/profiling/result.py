"""The result of a profile."""

from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from curvgraph.columns import HEAD_COLUMNS
from curvgraph.errors import CurvgraphError
from curvgraph.options.common import Numbers
from curvgraph.options.declaring import checked
from curvgraph.options.values import read_numbers
from curvgraph.profiling import PROFILE
from curvgraph.profiling.answer import answer
from curvgraph.profiling.columns import (
    DISTRIBUTIONS,
    HEADS,
    INPUTS,
    LAYERS,
    SAMPLES,
    measure_columns,
    printed_measure_columns,
)
from curvgraph.profiling.explorer import profile_explorer
from curvgraph.profiling.features import feature_table
from curvgraph.profiling.methods import methods
from curvgraph.profiling.record import ProfileRecord, shown_measures
from curvgraph.profiling.terms import labels_with_a_meaning, profile_terms
from curvgraph.reporting.examples import JsonObject, head_of
from curvgraph.reporting.page import CURVATURE_SCALE, LAYER_SCALE, Answer, Page, Plot
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property
from curvgraph.runs.tables import LongTable, rows_where

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure

_LAYER_COLUMNS_ON_PAGE = ["mean", "ci_low", "ci_high", "median", "std", "frac_negative"]
_HEADS_SHOWN = 3


class Report(Result[ProfileRecord]):
    """The tables and figures of a profile, from `profile` or `Report.load`.

    Attributes:
        run: What `run.json` holds: the model, the settings, and what was skipped.

    Example:
        >>> report = cg.profile(name, ["The ferry left at dawn."])
        >>> least_curved = report.heads.nsmallest(3, "mean")
        >>> figure = cg.Report.load(report.save("ferry")).plot_tokens(layer=1, head=0)
    """

    _KIND = PROFILE
    _RECORD_CLASS = ProfileRecord

    heads: pd.DataFrame = table_property(HEADS)
    layers: pd.DataFrame = table_property(LAYERS)
    samples: pd.DataFrame = table_property(SAMPLES)
    distributions: pd.DataFrame = table_property(DISTRIBUTIONS)
    inputs: pd.DataFrame = table_property(INPUTS)

    @property
    def edges(self) -> pd.DataFrame | None:
        """One row per computed edge, or None if they were not saved."""
        return self._frame("edges") if "edges" in self._tables else None

    @property
    def tokens(self) -> pd.DataFrame | None:
        """One row per token or patch in each head, or None if they were not saved."""
        return self._frame("tokens") if "tokens" in self._tables else None

    @classmethod
    def _measure_names(cls, record: ProfileRecord) -> Iterable[str]:
        return record.measures

    @classmethod
    def _further_columns(cls, record: ProfileRecord, table: str) -> Mapping[str, str]:
        return record.input_columns if table == "inputs" else {}

    @classmethod
    def _attachment_names(cls, record: ProfileRecord) -> list[str]:
        return ["examples"]

    @property
    def _examples(self) -> list[Any]:
        return list(self._attachments["examples"])

    def _shown_measures(self) -> dict[str, str]:
        return shown_measures(self.record.measures, self.layers)

    def features(self) -> pd.DataFrame:
        """Return a row for each input, with a column for each measure and head.

        The columns are `input`, the further ones of `inputs`, `n_tokens`, and then those such as
        `curvature_L3_H7` and `entropy_L3_H7`. In a model with several stacks, the stack follows
        the measure's name.
        """
        return self._feature_table().whole()

    def _derived_table(self, name: str) -> LongTable | None:
        return self._feature_table() if name == "features" else None

    def _feature_table(self) -> LongTable:
        return feature_table(
            self._table("inputs"), self._table("samples"), self.heads, self.record.measures
        )

    def __repr__(self) -> str:
        return (
            f"<Report of {self.record.model.name}: {self.record.inputs.used} inputs, "
            f"{len(self.layers)} layers, {len(self.heads)} heads>"
        )

    def plot(self, kind: str = "heads") -> "Figure":
        """Return the figure `"heads"`, `"distributions"`, `"depth"` or `"concentration"`."""
        return super().plot(kind)

    def plot_head(self, layer: int, head: int, *, stack: str | None = None) -> "Figure":
        """Return a histogram of one head's edge curvatures. Give `stack` if there are several."""
        from curvgraph.profiling.plots.heads import head_distribution

        place = self._place(stack, layer, head)
        return head_distribution(
            rows_where(self.heads, place).iloc[0], rows_where(self.distributions, place).curvature
        )

    def plot_tokens(
        self, layer: int, head: int, *, stack: str | None = None, input: int | None = None
    ) -> "Figure":
        """Return a figure of one head's curvature on the words or patches of an example.

        `input` is the example's position in the data. By default it is the first.
        """
        from curvgraph.profiling.plots.tokens import tokens

        example, view = self._example(self._place(stack, layer, head), input)
        return tokens(example, view)

    def plot_graph(
        self,
        layer: int,
        head: int,
        *,
        stack: str | None = None,
        input: int | None = None,
        min_weight: float = 0.0,
        tokens: Numbers = None,
    ) -> "Figure":
        """Return a figure of one head's graph on an example: each token's strongest edges.

        An edge is as wide as its attention, and has the colour of its curvature.

        Args:
            layer: The head's layer.
            head: The head.
            stack: Its stack, if the model has several.
            input: The example's position in the data. By default it is the first.
            min_weight: Leave out the edges with less attention than this.
            tokens: The positions to draw of a text, as in `"0,40-70"`. By default about 45,
                which fill the width of a page: the first, or those up to the answer.

        Example:
            >>> report = cg.profile(name, ["The ferry left at dawn."])
            >>> report.plot_graph(layer=1, head=0, min_weight=0.05).savefig("graph.pdf")
        """
        from curvgraph.profiling.plots.graph import graph

        checked_weight = checked("min_weight", min_weight, float, 0, 1)
        positions = read_numbers("tokens", tokens)
        example, view = self._example(self._place(stack, layer, head), input)
        return graph(example, view, checked_weight, positions)

    def _example(self, place: dict[str, Any], input: int | None) -> tuple[JsonObject, JsonObject]:
        """An example and its view of the head at `place`. By default, the first that has one."""
        views = {
            example["input"]: (example, view)
            for example in self._examples
            for view in example["heads"]
            if head_of(view) == head_of(place)
        }
        if not views or (input is not None and input not in views):
            choices = f"choose from {', '.join(map(str, sorted(views)))}, or " if views else ""
            raise CurvgraphError(
                f"That input is not an example: {choices}profile again with it in show=."
            )
        return views[min(views) if input is None else input]

    def graph(
        self,
        layer: int,
        head: int,
        *,
        stack: str | None = None,
        input: int | None = None,
        window: int = 0,
    ) -> "nx.Graph":
        """Return the saved edges of one head as a networkx graph.

        `input` is the first by default. `window` chooses the window in a model like Swin.
        """
        from curvgraph.profiling.saved_edges import head_graph

        position = int(self.inputs.input.iloc[0]) if input is None else input
        if position not in self.inputs.input.to_numpy():
            raise CurvgraphError(f"The run has no input {position}: choose one from inputs.csv.")
        place = self._place(stack, layer, head) | {"input": position, "window": window}
        return head_graph(self._table("edges"), place, self.record)

    def _place(self, stack: str | None, layer: int, head: int) -> dict[str, Any]:
        """Check that the run has this head, and fill in its stack if there is only one."""
        rows = self.heads
        place = {"stack": stack, "layer": layer, "head": head}
        if stack is None and rows["stack"].nunique() == 1:
            place["stack"] = rows["stack"].iloc[0]
        for key, value in place.items():
            present = rows[key].unique().tolist()
            if value not in present:
                cause = "several stacks" if value is None else f"no {key} {value}"
                raise CurvgraphError(
                    f"The run has {cause}: choose a {key} from {', '.join(map(str, present))}."
                )
            rows = rows[rows[key] == value]
        return place

    def _methods(self) -> list[str]:
        return methods(self.record)

    def _answer(self) -> Answer:
        return answer(self.record, self.heads, self._shown_measures())

    def _listings(self) -> list[Listing]:
        column = self.record.curvature.typical_column
        names = dict.fromkeys((column, "mean", "ci_low", "frac_negative"))
        numbers = [*HEADS.select(*names), *printed_measure_columns(self._shown_measures())]
        list_rows = partial(listing, keys=HEAD_COLUMNS, numbers=numbers)
        tables = [list_rows("Layers", self.layers)]
        ranked = self.heads.dropna(subset=column).sort_values(
            column, ascending=False, kind="stable"
        )
        if len(ranked) > 2 * _HEADS_SHOWN:
            extremes = pd.concat([ranked.head(_HEADS_SHOWN), ranked.tail(_HEADS_SHOWN)])
            tables.append(list_rows("The most and the least curved heads", extremes))
        elif len(ranked):
            tables.append(list_rows("Heads, from most to least curved", ranked))
        return tables

    def _page(self) -> Page:
        from curvgraph.profiling.plots import heads as draw

        record = self.record
        measures = self._shown_measures()
        return Page(
            title=f"Attention curvature of {record.model.full_name}",
            answer=self._answer(),
            facts={"Graph": record.describe_graph()},
            columns=[*HEADS, *measure_columns(measures)],
            terms=profile_terms(record.curvature, record.measures),
            plots={
                "heads": Plot(
                    "Mean curvature of each head",
                    f"{CURVATURE_SCALE} A grey head with a cross has no edges.",
                    lambda: draw.heads(self.heads),
                ),
                "distributions": Plot(
                    "Each layer's distribution",
                    "Each shape is widest at the curvatures that most edges of the layer's heads "
                    "have. The bar spans the quartiles, and the dot is the median.",
                    lambda: draw.distributions(self.distributions, self.layers),
                ),
                "depth": Plot(
                    "Curvature over depth",
                    "The band is a 95% interval of the layer's mean, over the independent inputs.",
                    lambda: draw.depth(self.layers, self.heads),
                ),
                "concentration": Plot(
                    "Curvature against the other measures",
                    f"One point per head. {LAYER_SCALE} The rank correlation is ±1 if "
                    "both put the heads in one order, and curvature then says little that the "
                    "other measure does not.",
                    lambda: draw.concentration(self.heads, measures),
                    labels_with_a_meaning(measures),
                ),
            },
            tables={"Layers": self.layers[["stack", "layer", *_LAYER_COLUMNS_ON_PAGE, *measures]]},
            explorer=lambda: profile_explorer(record, self._tables, self._examples),
        )
