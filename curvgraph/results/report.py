"""The result of a profile."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from curvgraph.config import Numbers
from curvgraph.errors import CurvgraphError
from curvgraph.measures import measures_of
from curvgraph.option_values import read_numbers
from curvgraph.options import checked
from curvgraph.reporting import glossary
from curvgraph.reporting.answers.profile import answer
from curvgraph.reporting.examples import place_of
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import describe_graph, headline, model_name
from curvgraph.reporting.terminal import Summary, curvature_numbers, table
from curvgraph.results.explorers import profile_explorer
from curvgraph.results.features import feature_table
from curvgraph.results.result import Result, table_of, table_property
from curvgraph.storage.records import PROFILE, Record
from curvgraph.storage.schema import COLUMNS
from curvgraph.storage.tables import LongTable, rows_at

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure

_SHOWN = ["mean", "ci_low", "ci_high", "median", "std", "frac_negative"]
_HEADS_SHOWN = 3


class Report(Result):
    """The tables and figures of a profile, from `profile` or `Report.load`.

    Attributes:
        run: What `run.json` holds: the model, the settings, and what was skipped.

    Example:
        >>> report = cg.profile(name, ["The ferry left at dawn."])
        >>> least_curved = report.heads.nsmallest(3, "mean")
        >>> figure = cg.Report.load(report.save("ferry")).plot_tokens(layer=1, head=0)
    """

    _KIND = PROFILE
    _COLUMNS = COLUMNS
    _MEASURE_ENDINGS = ("",)
    _PLOTS = ("heads", "distributions", "depth", "concentration")

    heads: pd.DataFrame = table_property("heads", "One row per head.")
    layers: pd.DataFrame = table_property("layers", "One row per layer.")
    samples: pd.DataFrame = table_property("samples", "One row per input and head.")
    distributions: pd.DataFrame = table_property(
        "distributions", "200 slices of each head's edges."
    )
    inputs: pd.DataFrame = table_property("inputs", "One row per input.")

    @property
    def edges(self) -> pd.DataFrame | None:
        """One row per computed edge, or None if they were not saved."""
        return self._frame("edges") if "edges" in self._tables else None

    @classmethod
    def _own_columns(cls, run: Record, name: str) -> dict[str, str]:
        return dict(run.get("input_columns", {}) if name == "inputs" else {})

    @classmethod
    def _attachments_of(cls, run: Record) -> list[str]:
        return ["examples"]

    def features(self) -> pd.DataFrame:
        """Return a row for each input, with a column for each measure and head.

        The columns are `input`, the further ones of `inputs`, `n_tokens`, and then those such as
        `curvature_L3_H7` and `entropy_L3_H7`. In a model with several stacks, the stack follows
        the measure's name.
        """
        return self._derived_table("features").whole()  # type: ignore[union-attr]

    def _derived_table(self, name: str) -> LongTable | None:
        if name != "features":
            return None
        inputs, samples = (table_of(self, own) for own in ("inputs", "samples"))
        return feature_table(inputs, samples, self.heads, measures_of(self.run))

    def __repr__(self) -> str:
        return (
            f"<Report of {self.run['model']['name']}: {self.run['tables']['inputs']} inputs, "
            f"{len(self.layers)} layers, {len(self.heads)} heads>"
        )

    def plot(self, kind: str = "heads") -> "Figure":
        """Return the figure `"heads"`, `"distributions"`, `"depth"` or `"concentration"`."""
        return super().plot(kind)

    def plot_head(self, layer: int, head: int, *, stack: str | None = None) -> "Figure":
        """Return a histogram of one head's edge curvatures. Give `stack` if there are several."""
        from curvgraph.reporting.plots.profile import head_distribution

        place = self._place(stack, layer, head)
        return head_distribution(
            rows_at(self.heads, place).iloc[0], rows_at(self.distributions, place).curvature
        )

    def plot_tokens(
        self, layer: int, head: int, *, stack: str | None = None, input: int | None = None
    ) -> "Figure":
        """Return a figure of one head's curvature on the words or patches of an example.

        `input` is the example's position in the data. By default it is the first.
        """
        from curvgraph.reporting.plots.tokens import tokens

        return tokens(*self._example(self._place(stack, layer, head), input))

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
        from curvgraph.reporting.plots.graph import graph

        least = checked("min_weight", min_weight, float, 0, 1)
        chosen = read_numbers("tokens", tokens)
        return graph(*self._example(self._place(stack, layer, head), input), least, chosen)

    def _example(self, place: dict[str, Any], input: int | None) -> tuple[Record, Record]:
        """An example, and its view of one head."""
        views = {
            example["input"]: (example, view)
            for example in self._examples
            for view in example["heads"]
            if place_of(view) == place_of(place)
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
        from curvgraph.results.graphs import head_graph

        chosen = int(self.inputs.input.iloc[0]) if input is None else input
        if chosen not in self.inputs.input.to_numpy():
            raise CurvgraphError(f"The run has no input {chosen}: choose one from inputs.csv.")
        place = self._place(stack, layer, head) | {"input": chosen, "window": window}
        return head_graph(table_of(self, "edges"), place, self.run)

    def _head_counts(self) -> dict[tuple[str, int], int]:
        """The number of heads in each stack and layer that has attention, measured or not."""
        counts: dict[tuple[str, int], int] = {}
        for stack, layout in self.run["stacks"].items():
            measured = self.layers.layer[self.layers["stack"] == stack].tolist()
            is_complete = len(measured) == len(layout["heads"])
            layers = layout.get("layers", measured if is_complete else range(len(layout["heads"])))
            counts |= {(stack, layer): n for layer, n in zip(layers, layout["heads"], strict=True)}
        return counts

    def _place(self, stack: str | None, layer: int, head: int) -> dict[str, Any]:
        rows, place = self.heads, {"stack": stack, "layer": layer, "head": head}
        if stack is None and rows["stack"].nunique() == 1:
            place["stack"] = rows["stack"].iloc[0]
        for key, value in place.items():
            if value not in (present := rows[key].unique().tolist()):
                cause = "several stacks" if value is None else f"no {key} {value}"
                raise CurvgraphError(
                    f"The run has {cause}: choose a {key} from {', '.join(map(str, present))}."
                )
            rows = rows[rows[key] == value]
        return place

    def _summary(self) -> Summary:
        shown = curvature_numbers(self._shown_measures())
        if self.run["graph"] == "grc":  # A few edges can move its mean by hundreds.
            shown = {"median": ("median", ".3f")} | shown
        tables = [table("Layers", self.layers, shown)]
        ranked = self.heads.dropna(subset="mean").sort_values(
            "mean", ascending=False, kind="stable"
        )
        if len(ranked) > 2 * _HEADS_SHOWN:
            tables.append(table("Most curved heads", ranked.head(_HEADS_SHOWN), shown))
            tables.append(table("Least curved heads", ranked.tail(_HEADS_SHOWN)[::-1], shown))
        elif len(ranked):
            tables.append(table("Heads, from most to least curved", ranked, shown))
        return Summary(headline(model_name(self.run), self.run), tables, self.run["notes"])

    def _page(self) -> Page:
        from curvgraph.reporting.plots import profile as draw

        run, measures = self.run, self._shown_measures()
        said = answer(run, self.heads, measures)
        terms = glossary.terms(run, measures_of(run), glossary.PROFILE_COLUMNS)
        return Page(
            title=f"Attention curvature of {model_name(run)}",
            answer=said.paragraphs,
            facts={"Graph": describe_graph(run)},
            notes=said.notes,
            terms=terms,
            plots={
                "heads": Plot(
                    "Mean curvature of each head",
                    f"{glossary.CURVATURE_SCALE} A grey head with a cross has no edges.",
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
                    f"One point per head. {glossary.LAYER_SCALE} The rank correlation is ±1 if "
                    "both put the heads in one order, and curvature then says little that the "
                    "other measure does not.",
                    lambda: draw.concentration(self.heads, measures),
                    glossary.explained(measures),
                ),
            },
            tables={"Layers": self.layers[["stack", "layer", *_SHOWN, *measures]]},
            explorer=lambda: profile_explorer(run, self._tables, self._examples, terms),
        )
