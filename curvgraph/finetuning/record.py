"""The record of a fine-tuning run, and what must be the same when it is resumed."""

import math
from typing import Literal, Self

import pydantic

from curvgraph.finetuning.columns import SCORE_NAMES
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.geometry.spec import EdgeChoice
from curvgraph.options.recording import option_differences
from curvgraph.runs.model_records import DataRecord, SkippedInput, weight_differences
from curvgraph.runs.records import RecordPart, RunRecord
from curvgraph.statistics.intervals import Interval

SPLIT_OVERLAPS = "split-overlaps"


class Job(RecordPart):
    """Every option. Those that other code reads are declared as fields too."""

    model_config = pydantic.ConfigDict(extra="allow")

    model: str
    data: str
    regularizer: str
    direction: str | None
    strength: float | None
    target: float | list[float] | str | None
    layers: list[int] | None
    heads: list[int] | None
    segment: str | None
    length: str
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


class TargetRecord(RecordPart):
    stack: str | None  # None stands for all stacks, or all layers.
    layer: int | None
    target: float
    # The mean curvature of its heads, once the run has finished.
    before: float | None = None
    after: float | None = None
    control: float | None = None

    @property
    def miss(self) -> float:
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


class Scores(RecordPart):
    """The last held-out scores, and the mean curvature of the regularized heads then."""

    eval_loss: float
    eval_accuracy: float | None = None
    eval_perplexity: float | None = None
    eval_spearman: float | None = None
    eval_f1: float | None = None
    curvature_after: float | None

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
    target_reached: bool | None
    warning: str | None  # if the target looked out of reach during the run


class FollowedInControl(RecordPart):
    after: float | None
    differences: dict[str, Interval]


class ControlResults(Scores):
    differences: dict[str, Interval]  # for each score, the run's less the control's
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
    # None while they wait for the profile before training, which gives them.
    targets: list[TargetRecord] | None
    profile_edges: EdgeChoice  # of the profiles before and after
    data: TrainingData
    source: DataRecord | None = None
    skipped: list[SkippedInput]
    followed: FollowedTask | None = None

    def differences(self, earlier: Self) -> list[str]:
        differences = option_differences(
            earlier.job.model_dump(), self.job.model_dump(), FinetuneOptions
        )
        if earlier.model.checksum is None:  # Only its name tells which model it was.
            differences += earlier.job.differences_in(self.job, ["model", "processor", "revision"])
        differences += earlier.data.differences_in(self.data, ["processes"])
        if differences:
            return differences
        checked = ["train", "held_out", "checksum", *(["content"] if earlier.data.content else [])]
        if earlier.data.differences_in(self.data, checked):
            differences.append("the data has changed")
        if self.targets and earlier.targets and self._target_values() != earlier._target_values():
            differences.append("the target's profile has changed")
        if (earlier.followed and earlier.followed.content) != (
            self.followed and self.followed.content
        ):
            differences.append("the task to follow has changed")
        return differences or weight_differences(
            earlier.model.name, earlier.model.checksum, self.model.checksum
        )

    def _target_values(self) -> list[float]:
        return [entry.target for entry in self.targets or ()]


class FinetuningRecord(FinetuningPlan):
    targets: list[TargetRecord]
    results: Results
    control: ControlResults | None = None
