"""The result of comparing two profiles."""

from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.reporting.folders import COMPARISON_FILE
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import counted, describe_graph, describe_inputs, model_name
from curvgraph.reporting.result import Result
from curvgraph.reporting.schema import COMPARISON_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HEADS_SHOWN = 20


class Comparison(Result):
    """Run B less run A, from `compare` or `Comparison.load`.

    Attributes:
        run: What `compare.json` holds: both runs, and whether their inputs were paired.
    """

    _RECORD_FILE = COMPARISON_FILE
    _COLUMNS = COMPARISON_COLUMNS
    _PLOTS = ("depth", "heads")

    @property
    def heads(self) -> pd.DataFrame:
        """One row per head. Models of different shape have none."""
        return self._frame("heads")

    @property
    def layers(self) -> pd.DataFrame:
        """One row per pair of layers at the same relative depth."""
        return self._frame("layers")

    def __repr__(self) -> str:
        return f"<Comparison: {verdict(self)}>"

    def plot(self, kind: str = "depth") -> "Figure":
        """The figure `"depth"` or `"heads"`."""
        return super().plot(kind)

    def _page(self) -> Page:
        from curvgraph.reporting.plots import comparison as draw

        run, names = self.run, (self.run["a"]["name"], self.run["b"]["name"])
        facts = {
            side.upper(): f"{model_name(run[side])} on {describe_inputs(run[side])}"
            for side in "ab"
        }
        plots = {
            "depth": Plot(
                "Curvature over depth",
                "Bars are 95% intervals of single layers. A filled point is significant at 5% "
                "after the correction for the number of layers.",
                lambda: draw.depth(self.layers, names),
            )
        }
        tables = {"Layers": self.layers}
        if len(self.heads):
            plots["heads"] = Plot(
                "Each head",
                "A dot marks a difference that is significant at 5% after the correction for the "
                "number of heads.",
                lambda: draw.heads(self.heads, names),
            )
            tables["Heads with the largest differences"] = largest(self.heads, _HEADS_SHOWN)
        return Page(
            title=f"{names[1]} against {names[0]}",
            facts=facts | {"Graph": describe_graph(run["a"]), "Result": verdict(self)},
            notes=run["notes"],
            plots=plots,
            tables={
                title: table.drop(columns=["n_inputs_a", "n_inputs_b"])
                for title, table in tables.items()
            },
        )


def largest(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    return rows.loc[rows.difference.abs().dropna().nlargest(count).index]


def verdict(comparison: Comparison) -> str:
    counts = [
        f"{table.significant.sum()} of {counted(len(table), noun)}"
        for noun, table in (("head", comparison.heads), ("layer", comparison.layers))
        if len(table)
    ]
    inputs = "paired" if comparison.run["paired"] else "unpaired"
    return f"{' and '.join(counts)} differ significantly, on {inputs} inputs"
