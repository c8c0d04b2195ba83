"""Everything that a fine-tuning run is told."""

import math
from dataclasses import dataclass

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.maps import require_token_limit
from curvgraph.models.adapters import require_peft
from curvgraph.reporting.page import figure_formats
from curvgraph.training.penalty import Penalty

# These may differ when a run is resumed.
INCIDENTAL = (
    "device",
    "threads",
    "save_steps",
    "gradient_checkpointing",
    "trust_remote_code",
    "keep_checkpoints",
    "figures",
)


@dataclass(frozen=True, kw_only=True)
class Job:
    model: str
    processor: str | None
    revision: str | None
    trust_remote_code: bool
    from_scratch: bool
    lora: int | None
    attention: str | None
    attention_option: dict[str, str]
    attention_layers: list[int] | None

    data: str
    eval_data: str | None
    eval_share: float
    text_column: str | None
    label_column: str | None
    split: str | None
    eval_split: str | None
    subset: str | None
    limit: int | None
    max_length: int
    task: str | None

    regularizer: str
    direction: str | None
    strength: float | None
    target: float | None
    axis: str
    layers: list[int] | None
    heads: list[int] | None

    epochs: float
    max_steps: int | None
    learning_rate: float | None
    batch_size: int
    accumulate: int
    precision: str
    gradient_checkpointing: bool
    seed: int
    device: str
    threads: int | None

    log_steps: int
    save_steps: int | None
    keep_checkpoints: int
    figures: str
    profile_inputs: int

    def __post_init__(self) -> None:
        Penalty(self.regularizer, self.direction, self.strength, self.target, self.axis)
        require_token_limit(self.max_length)
        figure_formats(self.figures)
        for flag, value in (("--epochs", self.epochs), ("--learning-rate", self.rate)):
            if not 0 < value < math.inf:
                raise CurvgraphError(f"{flag} is {value}: give a number above 0.")
        if not 0 < self.eval_share < 1:
            raise CurvgraphError(
                f"--eval-share is {self.eval_share}: give a share between 0 and 1."
            )
        if self.seed >= 2**32:
            raise CurvgraphError(f"--seed is {self.seed}: give one under 2^32.")
        if self.lora and self.from_scratch:
            raise CurvgraphError(
                "LoRA would freeze random weights: leave out --lora or --from-scratch."
            )
        if self.lora:
            require_peft()

    @property
    def rate(self) -> float:
        if self.learning_rate is not None:
            return self.learning_rate
        return 5e-4 if self.lora or self.from_scratch else 5e-5
