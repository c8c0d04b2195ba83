"""The record of a fine-tuning over seeds."""

from typing import Self

from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.record import Job
from curvgraph.options.recording import option_differences
from curvgraph.runs.records import RunRecord


class SeedsPlan(RunRecord):
    """The options alone. Each seed's run checks its data and weights when it is resumed."""

    job: Job

    def differences(self, earlier: Self) -> list[str]:
        return option_differences(earlier.job.model_dump(), self.job.model_dump(), FinetuneOptions)


class SeedsRecord(SeedsPlan):
    task: str
    steps: int  # of the first seed
    main_score: str
    followed_score: str | None  # the name of the score of the task that was followed
    target: float | None  # the mean of all seeds' and layers' targets
