"""The result of a fine-tuning over seeds."""

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Self

import pandas as pd

from curvgraph.errors import OptionError
from curvgraph.finetuning import SEEDED_FINETUNING
from curvgraph.finetuning.columns import SCORE_NAMES
from curvgraph.finetuning.methods import methods
from curvgraph.finetuning.result import FineTuning
from curvgraph.finetuning.seeds.answer import REMEDY_FOR_A_MISS, answer, was_it_reached
from curvgraph.finetuning.seeds.columns import EFFECTS, SEEDS, TRAINING_BY_SEED
from curvgraph.finetuning.seeds.record import SeedsRecord
from curvgraph.options.common import Folder
from curvgraph.reporting.page import PAGE_FILE, Answer, Page, Plot
from curvgraph.reporting.phrases import as_ranges, counted, sentence
from curvgraph.reporting.terminal import Listing, listing
from curvgraph.runs.result import Result, table_property

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_EFFECTS_TITLE = "Over all seeds"


def folder_of_seed(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}"


class SeededFineTuning(Result[SeedsRecord]):
    """The same fine-tuning with several seeds, from `finetune` with `seeds`, or from `load`.

    Attributes:
        run: What `seeds.json` holds: the options, and the task.
        folder: The folder that has each seed's run in its `seed-N`.

    Example:
        >>> tuned = cg.finetune(name, "data/support-tickets.csv", max_steps=2, seeds="0-1")
        >>> tuned.seeds.seed.tolist()
        [0, 1]
    """

    _KIND = SEEDED_FINETUNING
    _RECORD_CLASS = SeedsRecord

    folder: Path

    seeds: pd.DataFrame = table_property(SEEDS)
    effects: pd.DataFrame = table_property(EFFECTS)
    training: pd.DataFrame = table_property(TRAINING_BY_SEED)

    @classmethod
    def load(cls, folder: Folder) -> Self:
        """Open the result in `folder`. A seed's own run is read when it is used."""
        seeded = super().load(folder)
        seeded.folder = Path(folder).expanduser().absolute()
        return seeded

    def at(self, seed: int) -> FineTuning:
        """Return one seed's whole run, with its profiles and its control."""
        if seed not in self._seed_list:
            raise OptionError("seed", seed, f"choose from {as_ranges(self._seed_list)}")
        return FineTuning.load(folder_of_seed(self.folder, seed))

    def __repr__(self) -> str:
        seeds = counted(len(self._seed_list), "seed")
        return f"<SeededFineTuning of {self.record.job.model}, with {seeds}>"

    def plot(self, kind: str = "seeds") -> "Figure":
        """Return the figure `"seeds"` or `"training"`."""
        return super().plot(kind)

    @property
    def _seed_list(self) -> list[int]:
        return list(self.seeds.seed.unique().tolist())

    def _subfolders(self) -> list[Path]:
        return SEEDED_FINETUNING.subfolders_in(self.folder)

    def _warnings(self) -> list[str]:
        warnings = list(super()._warnings())
        if not self.seeds.target_reached.all():
            clauses = was_it_reached(self.seeds), REMEDY_FOR_A_MISS
            warnings.append(" ".join(map(sentence, clauses)))
        return warnings

    def _methods(self) -> list[str]:
        first = self.at(self._seed_list[0])
        return methods(first.record, first.change.record.b, as_ranges(self._seed_list))

    def _answer(self) -> Answer:
        return answer(self.record, self.seeds, self.effects)

    def _listings(self) -> list[Listing]:
        numbers = EFFECTS.select("mean", "std", "control", "difference", "ci_low")
        return [listing(_EFFECTS_TITLE, _filled(self.effects), [EFFECTS["measure"]], numbers)]

    def _page(self) -> Page:
        from curvgraph.finetuning.seeds import plots as draw
        from curvgraph.reporting.canvas import MEAN_CURVATURE

        record = self.record
        score = {f"eval_{record.main_score}": f"Held-out {SCORE_NAMES[record.main_score]}"}
        outcomes = score | {
            "curvature": MEAN_CURVATURE,
            "sink_mass": "Sink mass",
            "entropy": "Entropy (nats)",
            "curvature_std": "Standard deviation of κ",
            "eval_loss": "Held-out loss",
        }
        curves = {"task_loss": "Training loss", "eval_loss": "Held-out loss", **score}
        curves["curvature"] = MEAN_CURVATURE
        if record.followed_score is not None:
            first_task = {"followed_score": f"First task's {SCORE_NAMES[record.followed_score]}"}
            outcomes, curves = outcomes | first_task, curves | first_task
        pages = {
            f"Seed {seed}": folder_of_seed(Path(), seed) / PAGE_FILE for seed in self._seed_list
        }
        return Page(
            title=f"Fine-tuning {record.job.model} with {counted(len(pages), 'seed')}",
            answer=self._answer(),
            columns=[*SEEDS, *EFFECTS],
            plots={
                "seeds": Plot(
                    "How each run ended",
                    "On held-out inputs. A line joins a control to the run with its seed.",
                    partial(draw.outcomes, self.seeds, outcomes),
                ),
                "training": Plot(
                    "Training",
                    "A line for each run. Curvature is that of the training batches, with dropout.",
                    partial(draw.training, self.training, curves, record.target),
                ),
            },
            tables={_EFFECTS_TITLE: _filled(self.effects), "Each run": _filled(self.seeds)},
            links={
                name: page.as_posix()
                for name, page in pages.items()
                if (self.folder / page).exists()
            },
        )


def _filled(table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(axis="columns", how="all")
