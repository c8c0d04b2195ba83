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
from curvgraph.finetuning.answer import answer, has_missed, remedy_for_a_miss, was_it_reached
from curvgraph.finetuning.columns import CURVATURE_STD, FOLLOWED, HELD_OUT, SCORE_NAMES, TRAINING
from curvgraph.finetuning.methods import methods
from curvgraph.finetuning.record import FinetuningRecord
from curvgraph.geometry.spec import DEFAULT_SPEC
from curvgraph.options.common import Folder
from curvgraph.profiling.result import Report
from curvgraph.reporting.page import PAGE_FILE, Answer, Page, Plot
from curvgraph.reporting.phrases import counted, head_addresses, number_or_dash, sentence
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LAYER_TARGETS_TITLE = "Each layer and its target"
_MEASURE_COLUMN = Column(
    "measure",
    "Curvature, another number taken of the same attention maps, or a held-out score.",
    str,
)
# These columns are in the tables that compare the run with its targets and with its control.
_NUMBER_COLUMNS = (
    Column("target", "The mean curvature that the regularizer steered towards."),
    Column("before", "On held-out inputs, before training."),
    Column("after", "On the same inputs, after training."),
    Column("control", "After the same training without the regularizer."),
)
_TERMS = {f"held-out {name}": TRAINING[f"eval_{name}"].meaning for name in SCORE_NAMES} | {
    "curvature_std": CURVATURE_STD.meaning,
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
        tuned = super().load(folder)
        tuned.folder = Path(folder).expanduser().absolute()
        return tuned

    def __repr__(self) -> str:
        model = self.record.job.model
        return f"<FineTuning of {model}: {self._describe_scores()}; {self._describe_curvature()}>"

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
        warnings = list(super()._warnings())
        if has_missed(self.record):
            clauses = was_it_reached(self.record), remedy_for_a_miss(self.record)
            warnings.append(" ".join(map(sentence, clauses)))
        return warnings

    def _describe_scores(self, without: str = "") -> str:
        scores = self.record.results.by_name
        return ", ".join(
            f"{SCORE_NAMES[name]} {score:.3f}" for name, score in scores.items() if name != without
        )

    def _describe_curvature(self) -> str:
        results = self.record.results
        before, after = map(number_or_dash, (results.curvature_before, results.curvature_after))
        return f"mean curvature {before} before, {after} after"

    def _layer_targets(self) -> pd.DataFrame:
        """Return a row for each layer that had a target of its own."""
        rows = [dict(target) for target in self.record.targets if target.layer is not None]
        return pd.DataFrame(rows).dropna(axis="columns", how="all")

    def _control_table(self, control: "FineTuning") -> pd.DataFrame:
        """Tabulate curvature and the simpler measures over all profiled heads, and the scores."""
        reports = {"before": self.before, "after": self.after, "control": control.after}
        names = {"mean": "curvature", "std": "curvature_std"}
        names |= {name: name for name in reports["after"]._shown_measures()}
        rows = pd.DataFrame(
            {when: report.heads[list(names)].mean() for when, report in reports.items()}
        )
        for name in SCORE_NAMES:
            scores = [run.record.results.by_name.get(name) for run in (self, control)]
            if None not in scores:
                rows.loc[f"held-out {name}"] = [math.nan, *scores]
        return rows.rename(index=names).rename_axis("measure").reset_index()

    def _answer_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables that go with the run's answer, by their titles."""
        tables: dict[str, pd.DataFrame] = {}
        layer_targets = self._layer_targets()
        if len(layer_targets):
            tables[_LAYER_TARGETS_TITLE] = layer_targets
        control = self.control
        if control is not None:
            tables["Beside the control, over all profiled heads"] = self._control_table(control)
        return tables

    def _methods(self) -> list[str]:
        return methods(self.record, self.change.record.b)

    def _answer(self) -> Answer:
        change = self.change
        return answer(self.record, change.record, change._rows_by_measure())

    def _listings(self) -> list[Listing]:
        keys = [_MEASURE_COLUMN, *LAYER_COLUMNS]
        return [
            listing(title, rows, keys, _NUMBER_COLUMNS)
            for title, rows in self._answer_tables().items()
        ]

    def _page(self) -> Page:
        record = self.record
        change = self.change
        control = self.control
        change_page = change._page()
        tables = self._answer_tables()
        plots = self._plots(control, tables.get(_LAYER_TARGETS_TITLE))
        subfolders = {
            "The profile before": "before",
            "The profile after": "after",
            "The control": "control",
        }
        return replace(
            change_page,
            title=f"Fine-tuning {record.job.model}",
            answer=self._answer(),
            facts=self._facts(),
            columns=[*change_page.columns, _MEASURE_COLUMN, *_NUMBER_COLUMNS],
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
        settings = {name: getattr(job, name) for name in names}
        if job.heads and not isinstance(job.heads[0], int):
            settings["heads"] = head_addresses(settings["heads"], with_stacks=True)
        options = [f"{name} {setting}" for name, setting in settings.items() if setting is not None]
        if job.length != DEFAULT_SPEC.length:
            options.append(f"length {job.length}")
        if job.allow_shortcuts and job.regularizer.startswith("curvature"):
            options.append("shortcuts allowed")
        if job.drop_special:
            options.append("without special tokens")
        facts = {
            "Data": None if record.source is None else record.source.describe_columns(),
            "Regularizer": ", ".join(options),
            "Attention": job.attention,
        }
        if record.control is None:  # With a control, a table has all scores.
            facts["Also held out"] = self._describe_scores(without=record.results.main_score)
        return {name: fact for name, fact in facts.items() if fact}

    def _plots(
        self, control: "FineTuning | None", layer_targets: pd.DataFrame | None
    ) -> dict[str, Plot]:
        from curvgraph.finetuning import plots as draw

        control_log = None if control is None else control.training
        targets = [target_record.target for target_record in self.record.targets]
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
        task = self.record.followed
        if task is not None:
            examples = counted(task.held_out, "held-out example")
            which_head = "the model began with" if task.head == "first" else "is trained"
            plots["followed"] = Plot(
                "The first task",
                f"On {examples} of {task.name}, with the head that {which_head}.",
                partial(draw.followed, self.training, task.score, control_log),
            )
        if layer_targets is not None:
            plots["targets"] = Plot(
                _LAYER_TARGETS_TITLE,
                "The mean curvature of each layer's regularized heads, on held-out inputs.",
                partial(draw.targets, layer_targets),
                [name for name in ("target", "control") if name in layer_targets],
            )
        return plots
