"""The result of a profile."""

from typing import TYPE_CHECKING, Any

import pandas as pd

from curvgraph.errors import CurvgraphError
from curvgraph.reporting.folders import RUN_FILE
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import describe_graph, describe_inputs, head_name, model_name
from curvgraph.reporting.result import Result, table_of
from curvgraph.reporting.schema import COLUMNS, HEAD
from curvgraph.reporting.tables import rows_at

if TYPE_CHECKING:
    import networkx as nx
    from matplotlib.figure import Figure

_SHOWN = ["mean", "ci_low", "ci_high", "median", "std", "frac_negative", "entropy", "sink_mass"]


class Report(Result):
    """The tables and figures of a profile, from `profile` or `Report.load`.

    Attributes:
        run: What `run.json` holds: the model, the settings, and what was skipped.
    """

    _RECORD_FILE = RUN_FILE
    _COLUMNS = COLUMNS
    _ATTACHMENTS = ("examples",)
    _PLOTS = ("heads", "distributions", "depth", "concentration")

    @property
    def heads(self) -> pd.DataFrame:
        """One row per head."""
        return self._frame("heads")

    @property
    def layers(self) -> pd.DataFrame:
        """One row per layer."""
        return self._frame("layers")

    @property
    def samples(self) -> pd.DataFrame:
        """One row per input and head."""
        return self._frame("samples")

    @property
    def distributions(self) -> pd.DataFrame:
        """Each head's edge curvatures in order, as the means of 200 slices of equal weight."""
        return self._frame("distributions")

    @property
    def inputs(self) -> pd.DataFrame:
        """One row per input."""
        return self._frame("inputs")

    @property
    def edges(self) -> pd.DataFrame | None:
        """One row per computed edge, or None if they were not saved."""
        return self._frame("edges") if "edges" in self._tables else None

    def __repr__(self) -> str:
        return (
            f"<Report of {self.run['model']['name']}: {self.run['tables']['inputs']} inputs, "
            f"{len(self.layers)} layers, {len(self.heads)} heads>"
        )

    def plot(self, kind: str = "heads") -> "Figure":
        """The figure `"heads"`, `"distributions"`, `"depth"` or `"concentration"`."""
        return super().plot(kind)

    def plot_head(self, layer: int, head: int, *, stack: str | None = None) -> "Figure":
        """The distribution of one head's edge curvatures."""
        from curvgraph.reporting.plots.profile import head_distribution

        place = self._place(stack, layer, head)
        return head_distribution(
            rows_at(self.heads, place).iloc[0], rows_at(self.distributions, place).curvature
        )

    def plot_tokens(
        self, layer: int, head: int, *, stack: str | None = None, input: int | None = None
    ) -> "Figure":
        """One head's curvature on the words or patches of an example, the first by default."""
        from curvgraph.reporting.plots.tokens import tokens

        place = self._place(stack, layer, head)
        views = {
            example["input"]: (example, view)
            for example in self._attachments["examples"]
            for view in example["heads"]
            if all(view[key] == place[key] for key in HEAD)
        }
        if not views or (input is not None and input not in views):
            choices = f"choose from {', '.join(map(str, views))}, or " if views else ""
            raise CurvgraphError(
                f"That input is not an example: {choices}profile again with more examples."
            )
        return tokens(*views[min(views) if input is None else input])

    def graph(
        self,
        layer: int,
        head: int,
        *,
        stack: str | None = None,
        input: int | None = None,
        window: int = 0,
    ) -> "nx.Graph":
        """The saved edges of one head on one input, the first by default, as a networkx graph."""
        from curvgraph.reporting.graphs import head_graph

        chosen = int(self.inputs.input.iloc[0]) if input is None else input
        if chosen not in self.inputs.input.to_numpy():
            raise CurvgraphError(f"The run has no input {chosen}: choose one from inputs.csv.")
        place = self._place(stack, layer, head) | {"input": chosen, "window": window}
        return head_graph(table_of(self, "edges"), place, self.run)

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

    def _page(self) -> Page:
        from curvgraph.reporting.plots import profile as draw
        from curvgraph.reporting.plots.explorer import explorer

        run = self.run
        ranked = self.heads.dropna(subset="mean").sort_values("mean", kind="stable")
        facts = {"Data": describe_inputs(run), "Graph": describe_graph(run)}
        for name, end in (("Least curved", 0), ("Most curved", -1)) if len(ranked) else ():
            facts[name] = f"{head_name(ranked.iloc[end])}, mean {ranked['mean'].iloc[end]:.3f}"
        return Page(
            title=f"Attention curvature of {model_name(run)}",
            facts=facts,
            notes=run["notes"],
            plots={
                "heads": Plot(
                    "Mean curvature of each head",
                    "Every input weighs the same. A grey head has no edges.",
                    lambda: draw.heads(self.heads),
                ),
                "distributions": Plot(
                    "Each layer's distribution",
                    "Edge curvatures of all the layer's heads. The bar spans the quartiles, and "
                    "the dot is the median.",
                    lambda: draw.distributions(self.distributions, self.layers),
                ),
                "depth": Plot(
                    "Curvature over depth",
                    "The band is a 95% interval of the layer's mean, from resampling the inputs.",
                    lambda: draw.depth(self.layers, self.heads),
                ),
                "concentration": Plot(
                    "Curvature against entropy and sink mass",
                    "One point per head. Where the rank correlation is near ±1, curvature says "
                    "little that the simpler measure does not.",
                    lambda: draw.concentration(self.heads),
                ),
            },
            tables={"Layers": self.layers[["stack", "layer", *_SHOWN]]},
            explorer=lambda: explorer(
                self.heads, self.distributions, self._attachments["examples"]
            ),
        )
