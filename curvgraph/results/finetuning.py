"""The result of a fine-tuning run."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from curvgraph.config import Folder
from curvgraph.reporting.page import PAGE_FILE, Page, Plot
from curvgraph.reporting.phrases import SCORE_NAMES, describe_columns
from curvgraph.reporting.terminal import Summary
from curvgraph.results.comparison import Comparison
from curvgraph.results.report import Report
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import FINETUNING
from curvgraph.storage.schema import TRAINING_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TARGET_TOLERANCE = 0.03


class FineTuning(Result):
    """A finished fine-tuning run, from `finetune` or `FineTuning.load`.

    Attributes:
        run: What `finetune.json` holds: the options, and the held-out `results`.
        folder: The run's folder. Its subfolder `model` loads in plain transformers.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2, out="tuned")
        >>> figure = cg.FineTuning.load("tuned").plot("training")
        >>> trained = transformers.pipeline("text-classification", str(tuned.folder / "model"))
    """

    _KIND = FINETUNING
    _COLUMNS = {"training": TRAINING_COLUMNS}  # noqa: RUF012
    _PLOTS = ("training", *Comparison._PLOTS)

    folder: Path

    training: pd.DataFrame = table_property("training", "The log, with a row for every few steps.")

    @property
    def before(self) -> Report:
        """The profile of some held-out inputs before training."""
        return Report.load(self.folder / "before")

    @property
    def after(self) -> Report:
        """The profile of the same inputs after training."""
        return Report.load(self.folder / "after")

    @property
    def change(self) -> Comparison:
        """`after` compared with `before`."""
        return Comparison.load(self.folder / "change")

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the run in `folder`. Its profiles are read when they are used."""
        result = super().load(folder)
        result.folder = Path(folder).expanduser().absolute()
        return result

    def __repr__(self) -> str:
        return f"<FineTuning of {self.run['job']['model']}: {self._scores()}; {self._curvature()}>"

    def plot(self, kind: str = "training") -> "Figure":
        """Return the figure `"training"`, or one of those of `change`."""
        return super().plot(kind)

    def _subfolders(self) -> list[Path]:
        return FINETUNING.subfolders_in(self.folder)

    def _scores(self) -> str:
        results = self.run["results"]
        scores = {shown: results.get(f"eval_{name}") for name, shown in SCORE_NAMES.items()}
        return ", ".join(f"{name} {x:.3f}" for name, x in scores.items() if x is not None)

    def _curvature(self) -> str:
        values = {when: self.run["results"][f"curvature_{when}"] for when in ("before", "after")}
        shown = (f"{'-' if x is None else f'{x:.3f}'} {when}" for when, x in values.items())
        return f"mean curvature {', '.join(shown)}"

    def _target(self) -> list[str]:
        results, target = self.run["results"], self.run["job"]["target"]
        if target is None:
            return []
        if results["target_reached"]:
            return [f"The target {target} was reached, within {TARGET_TOLERANCE}."]
        before, after = results["curvature_before"], results["curvature_after"]
        remedy = "train longer, or at a higher rate"
        if None not in (before, after) and (before - target) * (after - target) < 0:
            remedy = "it ended past it. Train longer, or on more data"
        return [f"Warning: the target {target} was not reached: {remedy}."]

    def _summary(self) -> Summary:
        lines = [f"Held-out {self._scores()}", f"Held-out {self._curvature()}", *self._target()]
        return Summary("\n".join(lines), [], [])

    def _page(self) -> Page:
        from curvgraph.reporting.plots.steps import training

        run, job, change = self.run, self.run["job"], self.change._page()
        options = [
            f"{name} {job[name]}"
            for name in ("direction", "strength", "target", "layers", "heads", "segment")
            if job.get(name) is not None
        ]
        options += [f"length {job.get('length')}"] * (job.get("length", "inverse") != "inverse")
        curves = Plot(
            "Training",
            "Training curves are means since the point before, with dropout.",
            lambda: training(self.training, job["target"]),
        )
        return replace(
            change,
            title=f"Fine-tuning {job['model']}",
            facts={
                "Task": f"{run['task']} on {job['data']}, {run['steps']:,} steps",
                **({"Data": describe_columns(run["source"])} if "source" in run else {}),
                "Regularizer": ", ".join([job["regularizer"], *options]),
                **({"Attention": job["attention"]} if job.get("attention") else {}),
                "Held out": f"{self._scores()}; {self._curvature()}",
                "Before and after": change.facts["Result"],
            },
            notes=[*self._target(), *run["notes"], *change.notes],
            plots={"training": curves, **change.plots},
            links={
                f"The profile {when}": f"{when}/{PAGE_FILE}"
                for when in ("before", "after")
                if (self.folder / when / PAGE_FILE).exists()
            },
        )
