"""The profiles of one training run, step by step."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from types import MappingProxyType
from typing import TYPE_CHECKING, Self, TypeVar

import pandas as pd

from curvgraph.columns import HEAD, LAYER, LAYER_COLUMNS, Column
from curvgraph.errors import CurvgraphError, OptionError
from curvgraph.history import HISTORY
from curvgraph.history.answer import answer
from curvgraph.history.columns import HEADS, LAYERS
from curvgraph.history.record import HistoryRecord
from curvgraph.measures.registry import meaning_of
from curvgraph.options.common import Folder
from curvgraph.profiling.columns import measure_columns, printed_measure_columns
from curvgraph.profiling.methods import INTERVALS, describe_curvature
from curvgraph.profiling.record import shown_measures
from curvgraph.profiling.result import Report
from curvgraph.profiling.terms import labels_with_a_meaning, profile_terms
from curvgraph.reporting.explorer import Explorer, HeadValue, row_of_highest
from curvgraph.reporting.page import CURVATURE_SCALE, LAYER_SCALE, Answer, Page, Plot
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.methods import describe_reading
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

AnyHistory = TypeVar("AnyHistory", bound="History")

_ACCURACY = Column("accuracy", "The share of the inputs that this step's model predicts rightly.")


class History(Result[HistoryRecord]):
    """Curvature over training steps, from `profile_checkpoints`, a `CurvatureCallback` or `load`.

    Attributes:
        run: What `history.json` holds: each step's model, and the settings.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2)
        >>> figure = cg.profile_checkpoints(tuned.folder, ["It rained."]).plot("measures")
    """

    _KIND = HISTORY
    _RECORD_CLASS = HistoryRecord

    heads: pd.DataFrame = table_property(HEADS)
    layers: pd.DataFrame = table_property(LAYERS)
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
        return [step_record.step for step_record in self.record.steps]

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

    @classmethod
    def _measure_names(cls, record: HistoryRecord) -> Iterable[str]:
        return record.measures

    def _shown_measures(self) -> dict[str, str]:
        return shown_measures(self.record.measures, self.layers)

    def _subfolders(self) -> list[Path]:
        return list(filter(Path.is_dir, self._profiles.values()))

    def plot(self, kind: str = "layers") -> "Figure":
        """Return the figure `"layers"`, `"heads"` or `"measures"`, which `save` writes too.

        `"change"` shows how far each layer has moved since the first step. That is often too
        little to see beside the differences between layers.
        """
        if kind != "change":
            return super().plot(kind)
        from curvgraph.history import plots as draw

        labels = {"curvature": "Curvature"} | self._shown_measures()
        layers = self.layers.rename(columns={"mean": "curvature"})
        layers[list(labels)] -= layers.groupby(LAYER)[list(labels)].transform("first")
        return draw.layers(layers, {name: f"Δ {label}" for name, label in labels.items()})

    def _mean_over_heads(self) -> pd.DataFrame:
        columns = ["mean", "frac_negative", *self._shown_measures()]
        rows = self.heads.groupby(["step", "stack"], as_index=False, sort=False)[columns].mean()
        accuracies = {
            step.step: step.accuracy for step in self.record.steps if step.accuracy is not None
        }
        return rows.assign(accuracy=rows.step.map(accuracies)) if accuracies else rows

    def _layers_by_step(self) -> pd.DataFrame:
        """Return each layer's curvature, with a column for each step."""
        column = self.record.curvature.typical_column
        table = self.layers.pivot(index=LAYER, columns="step", values=column)
        return table.rename(columns="step {}".format).rename_axis(columns=None).reset_index()

    def _methods(self) -> list[str]:
        record, steps = self.record, ", ".join(map(str, self.steps))
        return [
            describe_reading(record.steps[-1].model, record),
            f"We did so for its checkpoints at the training steps {steps}.",
            *describe_curvature(record),
            INTERVALS,
        ]

    def _answer(self) -> Answer:
        return answer(self.record, self.heads, self.layers, self._shown_measures())

    def _listings(self) -> list[Listing]:
        numbers = [
            *HEADS.select("mean", "frac_negative"),
            *printed_measure_columns(self._shown_measures()),
            _ACCURACY,
        ]
        by_step = self._layers_by_step()
        step_columns = [Column(f"step {step}", "") for step in self.steps]
        return [
            listing(
                "Mean over heads", self._mean_over_heads(), HEADS.select("step", "stack"), numbers
            ),
            listing("Each layer's curvature", by_step, LAYER_COLUMNS, step_columns),
        ]

    def _explorer(self) -> Explorer:
        """Each head at the first and the last step, and its change between them."""
        curvature = HeadValue("mean", "Curvature", HEADS["mean"].meaning, "curvature")
        measures = [
            HeadValue(name, measure.label, meaning_of(name), listed=measure.shown)
            for name, measure in self.record.measures.items()
        ]
        first, last = self.steps[0], self.steps[-1]
        before, after = (
            self.heads[self.heads.step == step].set_index(HEAD) for step in (first, last)
        )
        changes = []
        levels = []
        columns = {}
        for quantity in (curvature, *measures):
            name, label = quantity.name, quantity.label
            change = quantity._replace(
                name=f"{name}_change",
                label=f"{label}, change from step {first} to {last}",
                scale="difference",
            )
            changes.append(change)
            columns[change.name] = after[name] - before[name]
            # If there is only one step, this dictionary has it once.
            for step, rows in {first: before, last: after}.items():
                level = quantity._replace(
                    name=f"{name}_step_{step}",
                    label=f"{label} at step {step}",
                    listed=quantity is curvature,
                )
                levels.append(level)
                columns[level.name] = rows[name]
        heads = pd.DataFrame(columns, before.index).reset_index()
        values = [*changes, *levels] if last > first else levels
        return Explorer(heads, values, start=row_of_highest(heads.mean_change.abs()))

    def _page(self) -> Page:
        from curvgraph.history import plots as draw
        from curvgraph.reporting.canvas import MEAN_CURVATURE

        record = self.record
        curvature = {"mean": MEAN_CURVATURE}
        measures = self._shown_measures()
        return Page(
            title=f"Attention curvature over the training of {record.name}",
            answer=self._answer(),
            facts={"Graph": record.describe_graph()},
            columns=[*HEADS, *measure_columns(measures), _ACCURACY],
            terms=profile_terms(record.curvature, record.measures),
            leading=2,
            explorer=self._explorer,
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
                    labels_with_a_meaning(measures),
                ),
            },
            tables={
                "Each layer's curvature, by step": self._layers_by_step(),
                "Mean over heads": self._mean_over_heads(),
            },
        )


def step_folders(folder: Path) -> dict[int, Path]:
    """The subfolders `step-N`, in the order of their steps."""
    subfolders = HISTORY.subfolders_in(folder)
    return dict(sorted((int(path.name.removeprefix("step-")), path) for path in subfolders))


def with_profiles(history: AnyHistory, folders: Mapping[int, Path]) -> AnyHistory:
    """Tell a history where the whole profiles of its steps are."""
    steps = set(history.steps)
    history._profiles = {step: path.absolute() for step, path in folders.items() if step in steps}
    return history
