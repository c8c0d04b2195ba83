"""The result of a fine-tuning run."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Self

import pandas as pd

from curvgraph.columns import LAYER_COLUMNS, Column
from curvgraph.comparing.result import Comparison
from curvgraph.finetuning import FINETUNING
from curvgraph.finetuning.answer import answer, verdict, was_it_reached
from curvgraph.finetuning.columns import FOLLOWED, HELD_OUT, SCORE_NAMES, TRAINING
from curvgraph.finetuning.record import FinetuningRecord
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.options.common import Folder
from curvgraph.profiling.result import Report
from curvgraph.reporting.page import PAGE_FILE, Page, Plot
from curvgraph.reporting.phrases import counted, number_or_dash
from curvgraph.reporting.terminal import Summary, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAYERS = "Each layer and its target"
_MEASURE = Column(
    "measure",
    "Curvature, another number taken of the same attention maps, or a held-out score.",
    str,
)
# Of the tables that set the run beside its targets and its control.
_NUMBERS = (
    Column("target", "The mean curvature that the regularizer steered towards."),
    Column("before", "On held-out inputs, before training."),
    Column("after", "On the same inputs, after training."),
    Column("control", "After the same training without the regularizer."),
)
_TERMS = {f"held-out {name}": TRAINING[f"eval_{name}"].meaning for name in SCORE_NAMES} | {
    "Attention variance": TRAINING["variance"].meaning,
    "Penalty": TRAINING["penalty"].meaning,
    "Strength": TRAINING["strength"].meaning,
}


class FineTuning(Result[FinetuningRecord]):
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
    _RECORD_CLASS = FinetuningRecord

    folder: Path

    training: pd.DataFrame = table_property(TRAINING)
    held_out: pd.DataFrame = table_property(HELD_OUT)
    followed: pd.DataFrame = table_property(FOLLOWED)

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
        return FineTuning.load(self.folder / "control") if self.record.control else None

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the run in `folder`. Its profiles are read when they are used."""
        result = super().load(folder)
        result.folder = Path(folder).expanduser().absolute()
        return result

    def __repr__(self) -> str:
        return f"<FineTuning of {self.record.job.model}: {self._scores()}; {self._curvature()}>"

    def plot(self, kind: str = "training") -> "Figure":
        """Return the figure `"training"`, `"followed"`, `"targets"`, or one of `change`."""
        return super().plot(kind)

    def _subfolders(self) -> list[Path]:
        return FINETUNING.subfolders_in(self.folder)

    def _missing_table_remedy(self, name: str) -> str:
        return (
            f"choose from {', '.join(self._tables)}, or export from the profiles before/ and "
            "after/ in its folder, or from change/"
        )

    def _warnings(self) -> list[str]:
        has_missed = self.record.results.target_reached is False
        return [*super()._warnings(), *(was_it_reached(self.record) if has_missed else [])]

    def _scores(self, without: str = "") -> str:
        scores = self.record.results.by_name
        return ", ".join(
            f"{SCORE_NAMES[name]} {score:.3f}" for name, score in scores.items() if name != without
        )

    def _curvature(self) -> str:
        results = self.record.results
        before, after = map(number_or_dash, (results.curvature_before, results.curvature_after))
        return f"mean curvature {before} before, {after} after"

    def _layer_targets(self) -> pd.DataFrame:
        """A row for each layer that had a target of its own."""
        rows = [dict(target) for target in self.record.targets if target.layer is not None]
        return pd.DataFrame(rows).dropna(axis="columns", how="all")

    def _beside_control(self, control: "FineTuning") -> pd.DataFrame:
        """Curvature and the simpler measures over all profiled heads, and the scores."""
        reports = {"before": self.before, "after": self.after, "control": control.after}
        names = {"mean": "curvature"} | {name: name for name in reports["after"]._shown_measures()}
        rows = pd.DataFrame({when: own.heads[list(names)].mean() for when, own in reports.items()})
        for name in SCORE_NAMES:
            scores = [run.record.results.by_name.get(name) for run in (self, control)]
            if None not in scores:
                rows.loc[f"held-out {name}"] = [math.nan, *scores]
        return rows.rename(index=names).rename_axis("measure").reset_index()

    def _answer_tables(self) -> dict[str, pd.DataFrame]:
        tables = {_LAYERS: layers} if len(layers := self._layer_targets()) else {}
        if (control := self.control) is not None:
            tables["Beside the control, over all profiled heads"] = self._beside_control(control)
        return tables

    def _summary(self) -> Summary:
        lines = [
            *verdict(self.record),
            f"Held-out {self._scores()}",
            f"Held-out {self._curvature()}",
        ]
        keys = [_MEASURE, *LAYER_COLUMNS]
        tables = [
            listing(title, rows, keys, _NUMBERS) for title, rows in self._answer_tables().items()
        ]
        return Summary("\n".join(lines), tables, [])

    def _page(self) -> Page:
        record, compared, control = self.record, self.change, self.control
        change_page, tables = compared._page(), self._answer_tables()
        plots = self._plots(control, tables.get(_LAYERS))
        subfolders = {
            "The profile before": "before",
            "The profile after": "after",
            "The control": "control",
        }
        return replace(
            change_page,
            title=f"Fine-tuning {record.job.model}",
            answer=answer(record, compared.record, compared._of_measures()),
            facts=self._facts(),
            columns=[*change_page.columns, _MEASURE, *_NUMBERS],
            terms={**change_page.terms, **_TERMS},
            plots=plots | dict(change_page.plots),
            leading=len(plots),
            tables=tables | dict(change_page.tables),
            links={
                name: f"{folder}/{PAGE_FILE}"
                for name, folder in subfolders.items()
                if (self.folder / folder / PAGE_FILE).exists()
            },
        )

    def _facts(self) -> dict[str, str]:
        record, job = self.record, self.record.job
        names = ("direction", "strength", "target", "layers", "heads", "segment")
        options = [f"{name} {value}" for name in names if (value := getattr(job, name)) is not None]
        if job.length != DEFAULT_SPEC.length:
            options.append(f"length {job.length}")
        facts = {
            "Data": record.source and record.source.describe_columns(),
            "Regularizer": ", ".join(options),
            "Attention": job.attention,
        }
        if record.control is None:  # With a control, a table has all scores.
            facts["Also held out"] = self._scores(without=record.results.main_score)
        return {name: fact for name, fact in facts.items() if fact}

    def _plots(
        self, control: "FineTuning | None", layer_targets: pd.DataFrame | None
    ) -> dict[str, Plot]:
        from curvgraph.finetuning import plots as draw

        control_log = None if control is None else control.training
        targets = [entry.target for entry in self.record.targets]
        caption = "Training curves are means since the point before, with dropout."
        if control is not None:
            caption += " The control is the same run without the regularizer."
        if layer_targets is not None:
            caption += " The target is the mean of the layers' own."
        terms = ["Attention variance"]
        if self.training.strength.fillna(0).any():
            terms += ["Penalty", "Strength"]
        mean_target = fmean(targets) if targets else None
        plots = {
            "training": Plot(
                "Training",
                caption,
                partial(draw.training, self.training, mean_target, control_log),
                terms,
            )
        }
        if (task := self.record.followed) is not None:
            examples = counted(task.held_out, "held-out example")
            head = "the model began with" if task.head == "first" else "is trained"
            plots["followed"] = Plot(
                "The first task",
                f"On {examples} of {task.name}, with the head that {head}.",
                partial(draw.followed, self.training, task.score, control_log),
            )
        if layer_targets is not None:
            plots["targets"] = Plot(
                _LAYERS,
                "The mean curvature of each layer's regularized heads, on held-out inputs.",
                partial(draw.targets, layer_targets),
                [name for name in ("target", "control") if name in layer_targets],
            )
        return plots
