"""The options of a fine-tuning run."""

from dataclasses import KW_ONLY, MISSING, dataclass
from typing import Any, Literal

from curvgraph.errors import CurvgraphError
from curvgraph.geometry.spec import GraphSpec, Length, require_token_limit
from curvgraph.options.common import (
    DATA_HELP,
    DataOptions,
    HeadOptions,
    ModelOptions,
    Numbers,
    OutputOptions,
    data_option,
    model_option,
)
from curvgraph.options.declaring import checked, option
from curvgraph.options.values import read_seeds
from curvgraph.regularizing.options import PenaltyOptions

Task = Literal[
    "text-classification",
    "image-classification",
    "multi-label-classification",
    "regression",
    "causal-lm",
    "masked-lm",
    "seq2seq-lm",
]


@dataclass(frozen=True)
class FinetuneOptions(OutputOptions, HeadOptions, PenaltyOptions, ModelOptions, DataOptions):
    model: Any = model_option()
    data: Any = data_option(MISSING, DATA_HELP)
    _: KW_ONLY
    eval_data: Any = data_option(None, "Held-out data.", shown="a share of the data")
    eval_share: float = option(
        0.1, "The share of the data to hold out.", "Data", low=0, high=1, exclusive=True
    )
    eval_split: str | None = option(None, "The dataset's split to hold out.", "Data")
    follow: Any = data_option(
        None,
        "Follow the score on a task that MODEL has learned before: the folder of that fine-tuning "
        "run, or the task's held-out data.",
    )
    length: Length = option(
        "inverse", "The graph whose curvature is meant, as in a profile.", "Regularizer"
    )
    drop_special: bool = option(
        False, "Take the graph without its special tokens, as in a profile.", "Regularizer"
    )
    input_share: float = option(
        1.0,
        "The share of each step's inputs on which curvature is measured. Less saves time with "
        "large batches.",
        "Regularizer",
        low=0.001,
        high=1,
    )
    control: bool = option(
        False,
        "Also train without the regularizer, on the same seed and batches, to show what it cost.",
        "Regularizer",
    )
    seeds: Numbers = option(
        None,
        "Train once with each of these seeds, as in 0-4, and give intervals over them.",
        "Regularizer",
        read=read_seeds,
        shown="only --seed",
        may_change=True,
    )
    task: Task | None = option(None, "What to train for.", "Training", shown="inferred")
    epochs: float = option(3, "Passes over the data.", "Training", low=0, exclusive=True)
    max_steps: int | None = option(None, "Steps to train, in place of epochs.", "Training", low=1)
    learning_rate: float | None = option(
        None,
        "AdamW's peak rate.",
        "Training",
        low=0,
        exclusive=True,
        shown="5e-5 for texts and 1e-5 for images; 5e-4 with LoRA or from scratch",
    )
    head_learning_rate: float | None = option(
        None,
        "The peak rate of a classifier's head.",
        "Training",
        low=0,
        exclusive=True,
        shown="the same; at least 1e-3 for a new head on a pretrained image model",
    )
    batch_size: int = option(16, "Inputs per forward pass and process.", "Training", low=1)
    accumulate: int = option(1, "Forward passes per step.", "Training", low=1)
    group_by_length: bool = option(
        False, "Batch texts of similar length, which saves the time spent on padding.", "Training"
    )
    precision: Literal["fp32", "bf16", "fp16"] = option("fp32", "Mixed precision.", "Training")
    gradient_checkpointing: bool = option(
        False, "Recompute activations, to save memory.", "Training", may_change=True
    )
    lora: int | None = option(None, "Train LoRA adapters of this rank.", "Training", low=1)
    from_scratch: bool = option(
        False, "Start from random weights. MODEL may then be a config.json.", "Training"
    )
    log_steps: int = option(10, "Steps per row of training.csv.", "Output", low=1)
    save_steps: int | None = option(
        None,
        "Steps between checkpoints.",
        "Output",
        low=1,
        shown="a tenth of the run, at most 500",
        may_change=True,
    )
    keep_checkpoints: int = option(
        2, "How many of the latest checkpoints to keep.", "Output", low=1, may_change=True
    )
    profile_inputs: int = option(
        64, "How many held-out inputs to profile before and after.", "Output", low=1
    )
    examples: int = option(
        3, "How many of those to show as graphs. With 0, no page quotes an input.", "Output", low=0
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        require_token_limit(self.max_length or 0)
        # The Trainer seeds NumPy's legacy generator, which takes only 32 bits.
        checked("seed", max(self.seed_list), int, 0, 2**32 - 1)
        if self.seeds is not None and self.seed != DataOptions.seed:
            raise CurvgraphError("Both --seed and --seeds are given: keep one.")
        if self.lora and self.from_scratch:
            raise CurvgraphError(
                "LoRA would freeze random weights: leave out --lora or --from-scratch."
            )
        if self.follow is not None and self.from_scratch:
            raise CurvgraphError(
                "Random weights have no task to forget: leave out --follow or --from-scratch."
            )
        if self.control and self.regularizer == "none":
            raise CurvgraphError("--control needs a regularizer: give --target or --regularizer.")

    @property
    def seed_list(self) -> list[int]:
        return [self.seed] if self.seeds is None else read_seeds("seeds", self.seeds)

    @property
    def spec(self) -> GraphSpec:
        return GraphSpec(length=self.length, drop_special=self.drop_special)
