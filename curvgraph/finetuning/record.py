"""The record of a fine-tuning run, and what must be the same when it is resumed."""

import math
from typing import Literal, Self

import pydantic

from curvgraph.finetuning.columns import SCORE_NAMES
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.options.recording import option_differences
from curvgraph.options.values import HeadAddress
from curvgraph.runs.model_records import DataRecord, SkippedInput, weight_differences
from curvgraph.runs.records import RecordPart, RunRecord
from curvgraph.statistics.intervals import Interval

SPLIT_OVERLAPS = "split-overlaps"


class Job(RecordPart):
    """Every option of the run. Those that other code reads are declared as fields too."""

    model_config = pydantic.ConfigDict(extra="allow")

    model: str
    data: str
    regularizer: str
    direction: str | None
    strength: float | None
    target: float | list[float] | str | None
    layers: list[int] | None
    heads: list[int] | list[HeadAddress] | None
    segment: str | None
    length: str
    drop_special: bool = False
    allow_shortcuts: bool
    attention: str | None


class StartingModel(RecordPart):
    name: str
    checksum: str | None  # of the pretrained weights


class TrainingData(RecordPart):
    train: int
    held_out: int
    checksum: int  # of the tokens and the labels
    content: str | None  # a checksum of the texts or the pixels
    processes: int
    largest_class_share: float | None = None  # of the held-out examples, in classification


class TargetRecord(RecordPart):
    stack: str | None  # None stands for all stacks, or all layers.
    layer: int | None
    target: float
    # Once the run has finished, these hold the mean curvature of the target's heads.
    before: float | None = None
    after: float | None = None
    control: float | None = None

    @property
    def miss(self) -> float:
        """How far from the target the curvature ended, or infinity if it is not known."""
        return math.inf if self.after is None else abs(self.after - self.target)


class FollowedTask(RecordPart):
    name: str
    task: str
    score: str
    head: Literal["first", "trained"]
    held_out: int
    content: str
    before: float | None = None
    after: float | None = None


class Geometry(RecordPart):
    """What shows how a mean curvature came about, as means over the regularized heads."""

    sink_mass: float | None
    entropy: float | None
    curvature_std: float | None


class Scores(RecordPart):
    """The last held-out scores, and the final attention of the regularized heads."""

    eval_loss: float
    eval_accuracy: float | None = None
    eval_perplexity: float | None = None
    eval_spearman: float | None = None
    eval_f1: float | None = None
    curvature_after: float | None
    geometry_after: Geometry | None = None

    @property
    def by_name(self) -> dict[str, float]:
        """The scores that the task has, by their keys in `SCORE_NAMES`."""
        scores = {name: getattr(self, f"eval_{name}") for name in SCORE_NAMES}
        return {name: score for name, score in scores.items() if score is not None}

    @property
    def main_score(self) -> str:
        """The name of the score that the task is judged by."""
        return list(self.by_name)[-1]


class Results(Scores):
    curvature_before: float | None
    geometry_before: Geometry | None = None
    target_reached: bool | None
    warning: str | None  # set if the target looked out of reach during the run


class FollowedInControl(RecordPart):
    after: float | None
    differences: dict[str, Interval]


class ControlResults(Scores):
    differences: dict[str, Interval]  # for each score, the run's minus the control's
    followed: FollowedInControl | None = None


class FinetuningPlan(RunRecord):
    job: Job
    model: StartingModel
    task: str
    revision: str | None
    classes: list[str] | None
    steps: int
    learning_rate: float
    head_learning_rate: float | None
    # Targets that come from the profile before training are None until that profile is taken.
    targets: list[TargetRecord] | None
    profile_edges: EdgeChoice  # of the profiles before and after
    data: TrainingData
    source: DataRecord | None = None
    skipped: list[SkippedInput]
    followed: FollowedTask | None = None

    def differences(self, earlier: Self) -> list[str]:
        """Describe what keeps this plan from resuming the `earlier` one."""
        differences = option_differences(
            earlier.job.model_dump(), self.job.model_dump(), FinetuneOptions
        )
        if earlier.model.checksum is None:  # Only its name tells which model it was.
            differences += earlier.job.differences_in(self.job, ["model", "processor", "revision"])
        differences += earlier.data.differences_in(self.data, ["processes"])
        if differences:
            return differences
        data_fields = ["train", "held_out", "checksum"]
        if earlier.data.content:
            data_fields.append("content")
        if earlier.data.differences_in(self.data, data_fields):
            differences.append("the data has changed")
        if self.targets and earlier.targets and self._target_values() != earlier._target_values():
            differences.append("the target's profile has changed")
        if earlier._followed_content() != self._followed_content():
            differences.append("the task to follow has changed")
        return differences or weight_differences(
            earlier.model.name, earlier.model.checksum, self.model.checksum
        )

    def _target_values(self) -> list[float]:
        return [record.target for record in self.targets or ()]

    def _followed_content(self) -> str | None:
        return None if self.followed is None else self.followed.content


class FinetuningRecord(FinetuningPlan):
    targets: list[TargetRecord]
    results: Results
    control: ControlResults | None = None
