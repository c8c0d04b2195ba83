"""The tables of a profile."""

from collections.abc import Iterable
from dataclasses import replace

from curvgraph.columns import (
    HEAD_COLUMNS,
    INPUT_COLUMN,
    INPUT_COLUMNS,
    LAYER_COLUMNS,
    Column,
    TableSchema,
    interval_columns,
)

QUANTILES = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
SLICES = 200
_MEASURES_NOT_PRINTED = (
    "variance_total",
    "variance_queries",
    "log_self_attention",
    "contraction",
    "forman",
    "max_logit",
)
# The columns of inputs.csv that count a segment's tokens begin so.
LENGTH_PREFIX = "n_tokens_"

_N_EDGES = Column("n_edges", "How many edges were computed.", int)
_MEAN = Column("mean", "The mean curvature of the edges. Every input weighs the same.")
_STD = Column(
    "std", "The standard deviation of curvature over the edges, not the error of the mean."
)
_MIN = Column(
    "min", "The lowest curvature among the computed edges. A sample can miss the true lowest."
)
_MAX = Column("max", "The highest curvature among the computed edges.")
_FRAC_NEGATIVE = Column(
    "frac_negative",
    "The share of edges whose curvature is negative.",
    format=".1%",
    heading="negative",
    details="That means below −1e-9, so a curvature of exactly 0 does not count.",
)
_WINDOW = Column("window", "The window's number, or 0 in a model without windows.", int)
_POOLED = (
    Column("n_inputs", "How many inputs were profiled.", int),
    _N_EDGES,
    _MEAN,
    *interval_columns(
        "the mean, over the independent inputs", details="It is empty for one source."
    ),
    _STD,
    _MIN,
    Column("q05", "The 5% quantile of curvature over the edges."),
    Column("q25", "The 25% quantile."),
    Column(
        "median", "Half of the edges have a lower curvature. Unlike the mean, it ignores far edges."
    ),
    Column("q75", "The 75% quantile."),
    Column("q95", "The 95% quantile."),
    _MAX,
    _FRAC_NEGATIVE,
)
MEASURE_COLUMN = Column("NAME", "The value of each [measure](#measures).", format="#.3g")

HEADS = TableSchema(
    "heads",
    "One row per head.",
    (*HEAD_COLUMNS, *_POOLED),
    columns_per_measure=(MEASURE_COLUMN,),
    details="Every input weighs the same, however many edges it has. Within an input, each window "
    "of a windowed model weighs the same. A map without edges takes no part in the columns of "
    "curvature.",
)
LAYERS = TableSchema(
    "layers",
    "One row per layer.",
    (*LAYER_COLUMNS, Column("n_heads", "How many heads were profiled.", int), *_POOLED),
    columns_per_measure=(MEASURE_COLUMN,),
    details="Within an input, each head weighs the same.",
)
SAMPLES = TableSchema(
    "samples",
    "One row per input and head.",
    (
        INPUT_COLUMN,
        *HEAD_COLUMNS,
        Column("n_tokens", "How many nodes the graph has; in a windowed model, one window.", int),
        *(_N_EDGES, _MEAN, _STD, _MIN, _MAX, _FRAC_NEGATIVE),
    ),
    columns_per_measure=(MEASURE_COLUMN,),
)
DISTRIBUTIONS = TableSchema(
    "distributions",
    f"Each head's edges in order of curvature, cut into {SLICES} slices of equal weight.",
    (
        *HEAD_COLUMNS,
        Column("slice", "The slice, counted from 0 for the lowest curvature.", int),
        Column(
            "curvature",
            "The slice's mean curvature.",
            details="It is good to 0.05% of its distance from 1.",
        ),
    ),
    details="The mean of the slices is the head's mean, apart from the correction that "
    "`--edges auto` makes. A head without edges has no rows.",
)
INPUTS = TableSchema(
    "inputs",
    "One row per input.",
    INPUT_COLUMNS,
    optional_columns=(
        Column(
            f"{LENGTH_PREFIX}SEGMENT",
            "How many tokens a segment has, as in `n_tokens_answer`.",
            int,
            details="There is one for each main segment, and for those in `--segment`.",
        ),
        Column("answer", "What the model generated.", str),
        Column(
            "prediction",
            "A classifier's class or classes, a regression's number, or the answer if there are "
            "references.",
            str,
        ),
        Column(
            "correct",
            "Whether the prediction equals the label, or [gives a "
            "reference](inputs.md#scoring-answers).",
            bool,
            details="It is empty for an input that has neither.",
        ),
        Column(
            "confidence",
            "The probability of the prediction.",
            details="For an answer, generated or given, it is the geometric mean over its tokens.",
        ),
    ),
    details="It also has the columns of `--keep` and of the [labels](inputs.md#labels). They hold "
    "numbers or truth values if nothing is lost by that, and else text. A name that the table uses "
    "itself gets `data_` in front. The model's head runs only if the run generates, or has labels "
    "or kept columns.",
)
EDGES = TableSchema(
    "edges",
    "One row per computed edge.",
    (
        INPUT_COLUMN,
        *HEAD_COLUMNS,
        _WINDOW,
        Column(
            "source",
            "The position of the earlier token among the real ones, special tokens included.",
            int,
        ),
        Column("target", "The position of the later token.", int),
        Column(
            "source_token",
            "The earlier token.",
            str,
            details="A patch is `r3c5` for row 3, column 5.",
        ),
        Column("target_token", "The later token.", str),
        Column("weight", "The edge's weight W."),
        Column("curvature", "The edge's curvature κ."),
        Column(
            "source_segment", "The narrowest [segment](inputs.md#forms) of the earlier token.", str
        ),
        Column("target_segment", "The narrowest segment of the later token.", str),
        Column("length", "The edge's length."),
        Column(
            "total_variation",
            "Half the sum of the differences between the two tokens' rows of attention: 0 if they "
            "attend alike, and 1 if they attend to no token in common.",
            details="It is curvature's cheap rival, since it needs no distances.",
        ),
    ),
    option="--save-edges",
)
TOKENS = TableSchema(
    "tokens",
    "One row per input, head and token or patch.",
    (
        INPUT_COLUMN,
        *LAYER_COLUMNS,
        Column("head", "The head. It is empty with `--mean-of-heads`.", int, may_be_empty=True),
        _WINDOW,
        Column("position", "The position among the real tokens, special tokens included.", int),
        Column("token", "The token as the tokenizer names it, or a patch as in `r3c5`.", str),
        Column("segment", "The token's narrowest [segment](inputs.md#segments).", str),
        Column(
            "item",
            "The turn of a chat, the item of a field's list, or the image that the token is in, "
            "from 0.",
            int,
            may_be_empty=True,
        ),
        Column(
            "start",
            "The token's first character in your text, from 0.",
            int,
            details="That text is the item if there is one, or else the segment's field or text. "
            "A generated answer is in `inputs.csv`. It is empty for what a template or a "
            "tokenizer adds, and without a fast tokenizer.",
            may_be_empty=True,
        ),
        Column(
            "end", "The character after its last, as in `text[start:end]`.", int, may_be_empty=True
        ),
        Column(
            "row",
            "A patch's row, from 0.",
            int,
            details="Where a language model reads an image, its tiles are put together, and the "
            "small copy of the whole image that goes with them has no rows. In its `vision` stack, "
            "each tile has its own rows.",
            may_be_empty=True,
        ),
        Column("column", "A patch's column, from 0.", int, may_be_empty=True),
        Column(
            "received",
            "The mean attention to this token, over all queries or those of `--segment`.",
            details="It sums to 1 over a window's tokens. In a causal model, a query that may not "
            "see the token counts as 0.",
        ),
        Column("entropy", "The entropy of the token's own attention, in nats."),
        Column(
            "curvature",
            "The mean curvature of the token's two strongest edges.",
            details="With `--graph grc` it is the mean of its computed edges. It is empty for a "
            "token without edges.",
        ),
    ),
    option="--save-tokens",
)


def measure_columns(names: Iterable[str]) -> list[Column]:
    """The columns of these measures in a table of heads or layers."""
    return [
        replace(MEASURE_COLUMN, name=name, meaning="", heading=name.replace("_", " "))
        for name in names
    ]


def printed_measure_columns(names: Iterable[str]) -> list[Column]:
    """The same for the terminal, which has room for two built-in measures and the user's own."""
    return measure_columns(name for name in names if name not in _MEASURES_NOT_PRINTED)


TABLES = (
    HEADS,
    LAYERS,
    SAMPLES,
    DISTRIBUTIONS,
    INPUTS,
    EDGES,
    TOKENS,
)
