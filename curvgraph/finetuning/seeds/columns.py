"""The tables of a fine-tuning over seeds."""

from dataclasses import replace

from curvgraph.columns import Column, TableSchema, interval_columns
from curvgraph.finetuning.columns import CURVATURE_STD, SCORE_NAMES, TRAINING

REGULARIZED, CONTROL, PLAIN = "regularized", "control", "plain"

RUN_COLUMNS = (
    Column("seed", "The run's seed.", int),
    Column(
        "arm",
        f"Whether the run is {REGULARIZED} or its {CONTROL}.",
        str,
        details=f"Without a regularizer it is `{PLAIN}`.",
    ),
)
OUTCOME_COLUMNS = (
    Column("curvature", "The final mean curvature of the regularized heads, on held-out inputs."),
    Column("sink_mass", "The share of their attention that goes to a map's most attended token."),
    Column("entropy", "How widely their attention is spread, in nats."),
    CURVATURE_STD,
    *(replace(TRAINING[f"eval_{name}"], details="") for name in SCORE_NAMES),
    Column("followed_score", "The final score on the task of --follow."),
)
SEEDS = TableSchema(
    "seeds",
    "One row per seed and arm, with how that run ended.",
    (
        *RUN_COLUMNS,
        *OUTCOME_COLUMNS,
        Column("target_reached", "Whether the run reached its target.", bool, may_be_empty=True),
    ),
)
EFFECTS = TableSchema(
    "effects",
    "One row per measure of seeds.csv, over all seeds.",
    (
        Column("measure", "Curvature, another number of the same maps, or a held-out score.", str),
        Column("n_seeds", "How many seeds have a value.", int, heading="seeds"),
        Column("mean", "The mean over those seeds, without the controls."),
        Column("std", "The standard deviation among them."),
        Column("control", "The mean over their controls."),
        Column("difference", "The regularized run minus its control.", format="+z.3f"),
        *interval_columns(
            "the difference, or without controls for the mean",
            details="It is Student's interval over the seeds, each paired with its own control.",
        ),
    ),
)
TRAINING_BY_SEED = TableSchema(
    "training",
    "The logs of all runs, one below the other.",
    (*RUN_COLUMNS, *TRAINING),
)

SEED_TABLES = (SEEDS, EFFECTS, TRAINING_BY_SEED)
