"""The result of profiling the checkpoints of one training run."""

from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import describe_graph, describe_inputs, headline
from curvgraph.reporting.terminal import Summary, curvature_numbers, table
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import HISTORY
from curvgraph.storage.schema import HISTORY_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(Result):
    """Curvature over training steps, from `profile_checkpoints` or `History.load`.

    Attributes:
        run: What `history.json` holds: each step's checkpoint, and the settings.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2)
        >>> figure = cg.profile_checkpoints(tuned.folder, ["It rained."]).plot("measures")
    """

    _KIND = HISTORY
    _COLUMNS = HISTORY_COLUMNS
    _MEASURE_ENDINGS = ("",)
    _PLOTS = ("layers", "heads", "measures")

    heads: pd.DataFrame = table_property("heads", "One row per step and head.")
    layers: pd.DataFrame = table_property("layers", "One row per step and layer.")

    def __repr__(self) -> str:
        return f"<History of {len(self.run['steps'])} checkpoints>"

    def plot(self, kind: str = "layers") -> "Figure":
        """Return the figure `"layers"`, `"heads"` or `"measures"`."""
        return super().plot(kind)

    def _mean_over_heads(self) -> pd.DataFrame:
        columns = ["mean", "frac_negative", *self._shown_measures()]
        return self.heads.groupby(["step", "stack"], as_index=False, sort=False)[columns].mean()

    def _summary(self) -> Summary:
        numbers, run = curvature_numbers(self._shown_measures()), self.run
        tables = [table("Mean over heads", self._mean_over_heads(), numbers)]
        return Summary(headline(run["name"], run), tables, run["notes"])

    def _page(self) -> Page:
        from curvgraph.reporting.plots import steps as draw
        from curvgraph.reporting.plots.canvas import MEAN_CURVATURE

        run, curvature = self.run, {"mean": MEAN_CURVATURE}
        return Page(
            title=f"Attention curvature over the training of {run['name']}",
            facts={"Data": describe_inputs(run), "Graph": describe_graph(run)},
            notes=run["notes"],
            plots={
                "layers": Plot(
                    "Each layer over steps",
                    "Every checkpoint reads the same inputs. Bands are 95% intervals of the mean.",
                    lambda: draw.layers(self.layers, curvature),
                ),
                "heads": Plot(
                    "Each head over steps",
                    "One row per head, in the order of their layers.",
                    lambda: draw.heads(self.heads),
                ),
                "measures": Plot(
                    "Curvature beside the other measures",
                    "Each layer over steps, on the same maps.",
                    lambda: draw.layers(self.layers, curvature | self._shown_measures()),
                ),
            },
            tables={"Mean over heads": self._mean_over_heads()},
        )
