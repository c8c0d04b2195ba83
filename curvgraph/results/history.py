"""The profiles of one training run, step by step."""

from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, TypeVar

import pandas as pd

from curvgraph.config import Folder
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.measures import measures_of
from curvgraph.reporting import glossary
from curvgraph.reporting.answers.history import answer
from curvgraph.reporting.glossary import CURVATURE_SCALE, LAYER_SCALE
from curvgraph.reporting.page import Page, Plot
from curvgraph.reporting.phrases import describe_graph, headline
from curvgraph.reporting.terminal import Summary, curvature_numbers, table
from curvgraph.results.explorers import history_explorer
from curvgraph.results.report import Report
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import HISTORY
from curvgraph.storage.schema import HISTORY_COLUMNS, LAYER

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AnyHistory = TypeVar("AnyHistory", bound="History")


class History(Result):
    """Curvature over training steps, from `profile_checkpoints`, a `CurvatureCallback` or `load`.

    Attributes:
        run: What `history.json` holds: each step's model, and the settings.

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

    _profiles: Mapping[int, Path] = MappingProxyType({})  # the folder of each step's whole profile

    def __repr__(self) -> str:
        return f"<History of {len(self.steps)} steps>"

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the history that is saved in `folder`."""
        history = super().load(folder)
        return with_profiles(history, step_folders(Path(folder).expanduser()))

    @property
    def steps(self) -> list[int]:
        """The steps that were profiled, in order."""
        return [own["step"] for own in self.run["steps"]]

    def at(self, step: int) -> Report:
        """Return the whole profile of one of the `steps`, which `compare` takes."""
        if step not in self.steps:
            raise OptionError("step", step, f"choose from {', '.join(map(str, self.steps))}")
        if step not in self._profiles:
            raise CurvgraphError(
                f"This history has only the heads and layers of step {step}: for its whole "
                "profile, profile that step's checkpoint."
            )
        if not self._profiles[step].is_dir():
            raise CurvgraphError(f"The profile in {self._profiles[step]} is gone: put it back.")
        return Report.load(self._profiles[step])

    def _subfolders(self) -> list[Path]:
        return list(filter(Path.is_dir, self._profiles.values()))

    def plot(self, kind: str = "layers") -> "Figure":
        """Return the figure `"layers"`, `"heads"` or `"measures"`, which `save` writes too.

        `"change"` shows how far each layer has moved since the first step. That is often too
        little to see beside the differences between layers.
        """
        if kind != "change":
            return super().plot(kind)
        from curvgraph.reporting.plots import steps as draw

        labels = {"curvature": "Curvature"} | self._shown_measures()
        layers = self.layers.rename(columns={"mean": "curvature"})
        layers[list(labels)] -= layers.groupby(LAYER)[list(labels)].transform("first")
        return draw.layers(layers, {name: f"Δ {label}" for name, label in labels.items()})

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
        measures = self._shown_measures()
        said = answer(run, self.heads, self.layers, measures)
        terms = glossary.terms(run, measures_of(run), glossary.HISTORY_COLUMNS)
        return Page(
            title=f"Attention curvature over the training of {run['name']}",
            answer=said.paragraphs,
            facts={"Graph": describe_graph(run)},
            notes=said.notes,
            terms=terms,
            leading=2,
            explorer=lambda: history_explorer(run, self.heads, terms),
            plots={
                "layers": Plot(
                    "Each layer over steps",
                    f"One line per layer. {LAYER_SCALE} Bands are 95% intervals of the mean.",
                    lambda: draw.layers(self.layers, curvature),
                ),
                "heads": Plot(
                    "Each head over steps",
                    f"One row per head, in the order of their layers. {CURVATURE_SCALE} A grey "
                    "head has no edges.",
                    lambda: draw.heads(self.heads),
                ),
                "measures": Plot(
                    "Curvature beside the other measures",
                    f"One line per layer, on the same maps. {LAYER_SCALE} Bands are 95% intervals.",
                    lambda: draw.layers(self.layers, curvature | measures),
                    glossary.explained(measures),
                ),
            },
            tables={"Mean over heads": self._mean_over_heads()},
        )


def step_folders(folder: Path) -> dict[int, Path]:
    """The subfolders `step-N`, in the order of their steps."""
    found = HISTORY.subfolders_in(folder)
    return dict(sorted((int(path.name.removeprefix("step-")), path) for path in found))


def with_profiles(history: AnyHistory, folders: Mapping[int, Path]) -> AnyHistory:
    """Tell a history where the whole profiles of its steps are."""
    steps = set(history.steps)
    history._profiles = {step: path.absolute() for step, path in folders.items() if step in steps}
    return history
