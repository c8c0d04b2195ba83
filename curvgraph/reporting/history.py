"""The result of profiling the checkpoints of one training run."""

from typing import TYPE_CHECKING

import pandas as pd

from curvgraph.reporting.folders import HISTORY_FILE
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import describe_graph, describe_inputs
from curvgraph.reporting.result import Result
from curvgraph.reporting.schema import HISTORY_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class History(Result):
    """Curvature over training steps, from `profile_checkpoints` or `History.load`.

    Attributes:
        run: What `history.json` holds: each step's checkpoint, and the settings.
    """

    _RECORD_FILE = HISTORY_FILE
    _COLUMNS = HISTORY_COLUMNS
    _PLOTS = ("layers", "heads")

    @property
    def heads(self) -> pd.DataFrame:
        """One row per step and head."""
        return self._frame("heads")

    @property
    def layers(self) -> pd.DataFrame:
        """One row per step and layer."""
        return self._frame("layers")

    def __repr__(self) -> str:
        return f"<History of {len(self.run['steps'])} checkpoints>"

    def plot(self, kind: str = "layers") -> "Figure":
        """The figure `"layers"` or `"heads"`."""
        return super().plot(kind)

    def _page(self) -> Page:
        from curvgraph.reporting.plots import steps as draw

        run = self.run
        return Page(
            title=f"Attention curvature over the training of {run['name']}",
            facts={"Data": describe_inputs(run), "Graph": describe_graph(run)},
            notes=run["notes"],
            plots={
                "layers": Plot(
                    "Each layer over steps",
                    "Every checkpoint reads the same inputs. Bands are 95% intervals of the mean.",
                    lambda: draw.layers(self.layers),
                ),
                "heads": Plot(
                    "Each head over steps",
                    "One row per head, in the order of their layers.",
                    lambda: draw.heads(self.heads),
                ),
            },
            tables={"Mean over heads": over_steps(self)},
        )


def over_steps(history: History) -> pd.DataFrame:
    columns = ["mean", "frac_negative", "entropy", "sink_mass"]
    return history.heads.groupby(["step", "stack"], as_index=False, sort=False)[columns].mean()
