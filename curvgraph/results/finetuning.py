"""The result of a fine-tuning run."""

import math
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import pandas as pd

from curvgraph.config import Folder
from curvgraph.reporting import glossary
from curvgraph.reporting.answers.finetuning import answer, main_score, targets_of, verdict
from curvgraph.reporting.answers.wording import number
from curvgraph.reporting.page import PAGE_FILE, Page, Plot
from curvgraph.reporting.phrases import SCORE_NAMES, counted, describe_columns
from curvgraph.reporting.terminal import Summary, table
from curvgraph.results.comparison import Comparison
from curvgraph.results.report import Report
from curvgraph.results.result import Result, table_property
from curvgraph.storage.records import FINETUNING
from curvgraph.storage.schema import HELD_OUT_COLUMNS, TRAINING_COLUMNS

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAYERS = "Each layer and its target"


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
    _COLUMNS = {"training": TRAINING_COLUMNS} | dict.fromkeys(
        ("held_out", "followed"), HELD_OUT_COLUMNS
    )
    _PLOTS = ("training", "followed", "targets", *Comparison._PLOTS)

    folder: Path

    training: pd.DataFrame = table_property("training", "The log, with a row for every few steps.")
    held_out: pd.DataFrame = table_property("held_out", "Each held-out example's final scores.")
    followed: pd.DataFrame = table_property("followed", "The same for the task of `follow`.")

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

    @property
    def control(self) -> "FineTuning | None":
        """The same run without the regularizer, if one was asked for."""
        return FineTuning.load(self.folder / "control") if "control" in self.run else None

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the run in `folder`. Its profiles are read when they are used."""
        result = super().load(folder)
        result.folder = Path(folder).expanduser().absolute()
        return result

    def __repr__(self) -> str:
        return f"<FineTuning of {self.run['job']['model']}: {self._scores()}; {self._curvature()}>"

    def plot(self, kind: str = "training") -> "Figure":
        """Return the figure `"training"`, `"followed"`, `"targets"`, or one of `change`."""
        return super().plot(kind)

    def _subfolders(self) -> list[Path]:
        return FINETUNING.subfolders_in(self.folder)

    def _failures(self) -> list[str]:
        return verdict(self.run)[:1] if self.run["results"]["target_reached"] is False else []

    def _scores(self, without: str = "") -> str:
        results = self.run["results"]
        scores = {
            shown: results.get(f"eval_{name}")
            for name, shown in SCORE_NAMES.items()
            if name != without
        }
        return ", ".join(f"{name} {x:.3f}" for name, x in scores.items() if x is not None)

    def _curvature(self) -> str:
        values = {when: self.run["results"][f"curvature_{when}"] for when in ("before", "after")}
        shown = (f"{number(x)} {when}" for when, x in values.items())
        return f"mean curvature {', '.join(shown)}"

    def _layer_targets(self) -> pd.DataFrame:
        """A row for each layer that had a target of its own."""
        rows = [own for own in targets_of(self.run) if own["layer"] is not None]
        return pd.DataFrame(rows).dropna(axis="columns", how="all")

    def _beside_control(self, control: "FineTuning") -> pd.DataFrame:
        """Curvature and the simpler measures over all profiled heads, and the scores."""
        reports = {"before": self.before, "after": self.after, "control": control.after}
        names = {"mean": "curvature"} | {name: name for name in reports["after"]._shown_measures()}
        rows = pd.DataFrame({when: own.heads[list(names)].mean() for when, own in reports.items()})
        for name in SCORE_NAMES:
            scores = [own.run["results"].get(f"eval_{name}") for own in (self, control)]
            if None not in scores:
                rows.loc[f"held-out {name}"] = [math.nan, *scores]
        return rows.rename(index=names).rename_axis("measure").reset_index()

    def _answer_tables(self) -> dict[str, pd.DataFrame]:
        tables = {_LAYERS: layers} if len(layers := self._layer_targets()) else {}
        if (control := self.control) is not None:
            tables["Beside the control, over all profiled heads"] = self._beside_control(control)
        return tables

    def _summary(self) -> Summary:
        lines = [*verdict(self.run), f"Held-out {self._scores()}", f"Held-out {self._curvature()}"]
        numbers = {name: (name, ".3f") for name in ("target", "before", "after", "control")}
        tables = [table(title, rows, numbers) for title, rows in self._answer_tables().items()]
        return Summary("\n".join(lines), tables, [])

    def _page(self) -> Page:
        from curvgraph.reporting.plots.steps import followed, targets, training

        run, job, compared = self.run, self.run["job"], self.change
        change, said = compared._page(), answer(run, compared.run, compared._of_measures())
        options = [
            f"{name} {job[name]}"
            for name in ("direction", "strength", "target", "layers", "heads", "segment")
            if job.get(name) is not None
        ]
        options += [f"length {job.get('length')}"] * (job.get("length", "inverse") != "inverse")
        control, tables = self.control, self._answer_tables()
        goals = [own["target"] for own in targets_of(run)]
        is_penalized = bool(self.training.strength.fillna(0).any())
        plots = {
            "training": Plot(
                "Training",
                "Training curves are means since the point before, with dropout."
                + " The control is the same run without the regularizer." * (control is not None)
                + " The target is the mean of the layers' own." * (_LAYERS in tables),
                lambda: training(
                    self.training, fmean(goals) if goals else None, control and control.training
                ),
                ["Attention variance", *["Penalty", "Strength"] * is_penalized],
            )
        }
        if first := run.get("followed"):
            examples = counted(first["held_out"], "held-out example")
            head = "the model began with" if first["head"] == "first" else "is trained"
            plots["followed"] = Plot(
                "The first task",
                f"On {examples} of {first['name']}, with the head that {head}.",
                lambda: followed(self.training, first["score"], control and control.training),
            )
        if _LAYERS in tables:
            caption = "The mean curvature of each layer's regularized heads, on held-out inputs."
            shown = [name for name in ("target", "control") if name in tables[_LAYERS]]
            plots["targets"] = Plot(_LAYERS, caption, lambda: targets(tables[_LAYERS]), shown)
        pages = {f"The profile {when}": when for when in ("before", "after")}
        further = self._scores(without=main_score(run["results"]))
        return replace(
            change,
            title=f"Fine-tuning {job['model']}",
            facts={
                **({"Data": describe_columns(run["source"])} if "source" in run else {}),
                **({"Regularizer": ", ".join(options)} if options else {}),
                **({"Attention": job["attention"]} if job.get("attention") else {}),
                **({"Also held out": further} if further and control is None else {}),
            },
            answer=said.paragraphs,
            notes=said.notes,
            terms={**change.terms, **glossary.FINETUNING_COLUMNS},
            plots=plots | dict(change.plots),
            leading=len(plots),
            tables=tables | dict(change.tables),
            links={
                name: f"{folder}/{PAGE_FILE}"
                for name, folder in (pages | {"The control": "control"}).items()
                if (self.folder / folder / PAGE_FILE).exists()
            },
        )
