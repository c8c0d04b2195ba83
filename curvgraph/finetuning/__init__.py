"""Fine-tuning runs: training a model with a regularizer, between two profiles of it."""

from curvgraph.comparing import COMPARISON
from curvgraph.finetuning.columns import TABLES
from curvgraph.finetuning.options import FinetuneOptions
from curvgraph.finetuning.seeds.columns import SEED_TABLES
from curvgraph.kinds import Command, Kind, register_kind

FINETUNING = register_kind(
    Kind(
        "finetune.json",
        "a fine-tuning run, with profiles in before and after",
        "curvgraph.finetuning.result:FineTuning",
        tables=TABLES,
        figures=("training", "followed", "targets", *COMPARISON.figures),
        options=FinetuneOptions,
        options_key="job",
        command=Command(
            "finetune",
            "Fine-tune a model while steering the curvature of its attention.",
            function="curvgraph.finetuning.api:finetune",
            preview="curvgraph.finetuning.preview:preview",
        ),
        subfolders="model|before|after|change|checkpoints|control",
    )
)
SEEDED_FINETUNING = register_kind(
    Kind(
        "seeds.json",
        "a fine-tuning over seeds, with each run in its seed-N",
        "curvgraph.finetuning.seeds.result:SeededFineTuning",
        tables=SEED_TABLES,
        figures=("seeds", "training"),
        options=FinetuneOptions,
        options_key="job",
        subfolders=r"seed-\d+",
    )
)
