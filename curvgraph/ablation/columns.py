"""The tables of an ablation."""

from curvgraph.columns import (
    HEAD_COLUMNS,
    INPUT_COLUMN,
    INPUT_COLUMNS,
    Column,
    TableSchema,
    interval_columns,
)

_BY = Column(
    "by",
    "What chose the heads: a criterion, chance, or their names. The intact model has all.",
    str,
    details="The values beside the criteria are `intact`, `random` and `named`, and in "
    "`samples.csv` also `each`.",
)
_ORDER = Column(
    "order", "Whether the heads that are highest or lowest by the criterion went first.", str
)
_SHARE = Column("share", "The share of all heads that was removed.")
_KL = Column(
    "kl",
    "The KL divergence, in nats: how far the predictions move from the intact model's. 0 is not "
    "at all.",
    format="#.3g",
    heading="KL",
)
_LOSS = Column("loss", "The task's loss without those heads. Lower is better.")
_ACCURACY = Column("accuracy", "The share of predictions that are right without those heads.")
SCORES = [column.name for column in (_KL, _LOSS, _ACCURACY)]
EFFECT_COLUMNS = (
    _KL,
    *interval_columns("the KL", format="#.2g"),
    _LOSS,
    *interval_columns("the loss", "loss_"),
    _ACCURACY,
    *interval_columns("the accuracy", "accuracy_"),
)

CURVES = TableSchema(
    "curves",
    "One row per criterion, order and share.",
    (_BY, _ORDER, _SHARE, Column("n_heads", "How many heads that is.", int), *EFFECT_COLUMNS),
    details="The intervals are over the scored sources, and for `random` they also allow for the "
    "spread of the draws. They do not cover the choice of the calibration inputs.",
)
HEADS = TableSchema(
    "heads",
    "One row per head, with its criteria.",
    (*HEAD_COLUMNS, *EFFECT_COLUMNS),
    details="Each criterion has a column of its name. With `--each`, the scores are those of "
    "removing the head alone.",
)
SAMPLES = TableSchema(
    "samples",
    "One row per input and set of heads.",
    (
        INPUT_COLUMN,
        _BY,
        _ORDER,
        Column(
            "draw",
            "The number of the random order. Where `by` is `each`, the row of `heads.csv`, from 0.",
            int,
        ),
        *(_SHARE, _KL, _LOSS, _ACCURACY),
    ),
)
INPUTS = TableSchema("inputs", "One row per scored input.", INPUT_COLUMNS)

TABLES = (CURVES, HEADS, SAMPLES, INPUTS)
