"""The tables of an attribution."""

from curvgraph.columns import (
    HEAD_COLUMNS,
    INPUT_COLUMN,
    INPUT_COLUMNS,
    Column,
    TableSchema,
    interval_columns,
)

FIFTHS = 5
CHOSEN_HEADS, ALL_HEADS = "chosen heads", "all heads"
MATCHING_WORDS, CENTRE = "matching words", "centre"
HIGHEST_CURVATURE, LOWEST_CURVATURE = "highest curvature", "lowest curvature"
RANDOM, BEST = "random", "best"
# The rows of checks.csv, in order, each with the span that it puts first.
WAYS_OF_SCORING = {
    BEST: "The span whose removal costs most. Finding it takes a pass for every span.",
    CHOSEN_HEADS: "The span that the answer attends to most in the chosen heads. This is `score`.",
    MATCHING_WORDS: "The span that shares most rare words with the answer and, for less, with the "
    "rest of the prompt. It needs no model.",
    CENTRE: "The region nearest to the centre of the image. It needs no model.",
    ALL_HEADS: "The span that the answer attends to most in the mean of all heads.",
    HIGHEST_CURVATURE: "The span whose strongest edge from the answer has the highest curvature, "
    "as a mean over the chosen heads.",
    LOWEST_CURVATURE: "The span whose strongest edge from the answer has the lowest curvature, as "
    "a mean over the chosen heads.",
    RANDOM: "Any span: the mean over all of them.",
}


def _optional_number(name: str, meaning: str) -> Column:
    return Column(name, meaning, int, may_be_empty=True)


_N_INPUTS = Column("n_inputs", "How many inputs the row is about.", int, heading="inputs")

SOURCES = TableSchema(
    "sources",
    "One row per input and span.",
    (
        INPUT_COLUMN,
        Column("span", "The span's number in its input, from 0.", int),
        Column("text", "The span's text, or a patch as in `r3c5`.", str, may_be_long=True),
        Column(
            "score",
            "The share of the answer's attention that goes to the span, in the chosen heads.",
            details="Attention to the first token, a sink, goes to no span. Among patches it is "
            "[divided relative to a blank photo](sources.md#images).",
            format="#.3g",  # One of a thousand patches has a small share.
        ),
        Column("rank", "The span's place by its score, from 1.", int),
        Column(
            "drop",
            "How far the answer's log-probability falls without the span, in nats.",
            format="z.2f",
            details="Only calibration and checked inputs have it. A patch has its region's.",
        ),
        Column("segment", "The [segment](inputs.md#segments) that the span is in.", str),
        _optional_number("item", "Its item of a list, its turn of a chat, or its image, from 0."),
        _optional_number("start", "Its first character in that item, or else in the field."),
        _optional_number("end", "The character after its last."),
    ),
    optional_columns=(
        Column("row", "A patch's row, with the tiles put together.", int),
        Column("column", "A patch's column.", int),
        Column("region", "The region that the patch is removed with.", int),
        Column("left", "The patch's left edge, in pixels of the photo.", int),
        Column("top", "Its upper edge.", int),
        Column("right", "Its right edge.", int),
        Column("bottom", "Its lower edge.", int),
    ),
    details="An input whose answer is empty has no rows.",
)
HEADS = TableSchema(
    "heads",
    "One row per head, from the best to the worst.",
    (
        *HEAD_COLUMNS,
        Column("rank", "The head's place, from 1.", int),
        Column("chosen", "Whether the scores come from this head.", bool),
        Column(
            "correlation",
            "The correlation between its attention to each span and what removing the span costs, "
            "as a mean over the calibration inputs.",
        ),
        Column("attention", "The share of its attention from the answer that goes to the spans."),
    ),
    details="With `--heads` it has only those, in the order given and without numbers.",
)
_BY = Column("by", "The way of scoring.", str, details="[Sources](sources.md#checks) lists them.")
_FIRST_DROP = Column(
    "drop",
    "How far the answer's log-probability falls without the span that is ranked first, in nats.",
    format="z.2f",
    details="Spans that tie for first count equally.",
)
_FIRST_IS_BEST = Column(
    "first_is_best",
    "How often the span that is ranked first is the best one.",
    format=".0%",
    heading="first is best",
)
CHECKS = TableSchema(
    "checks",
    "One row per way of scoring, as a mean over the checked inputs.",
    (
        _BY,
        _N_INPUTS,
        _FIRST_DROP,
        Column(
            "share_of_best",
            "That mean drop, divided by the best span's.",
            format="z.2f",
            heading="share of best",
        ),
        *interval_columns("the column before", format="z.2f"),
        _FIRST_IS_BEST,
        Column("gain", "The chosen heads' share of the best, minus this row's.", format="+z.2f"),
        *interval_columns("that gain, from the same inputs", "gain_", format="+z.2f"),
    ),
    details="It has no rows if no input was checked.",
)
SAMPLES = TableSchema(
    "samples",
    "One row per checked input and way of scoring.",
    (INPUT_COLUMN, _BY, _FIRST_DROP, _FIRST_IS_BEST),
)
POSITIONS = TableSchema(
    "positions",
    "One row per fifth of the context that holds a reference answer.",
    (
        Column("fifth", "The fifth of the spans that holds the reference, from 1.", int),
        _N_INPUTS,
        Column("accuracy", "The share of those that the model answers rightly.", format=".2f"),
        *interval_columns("the column before", format="z.2f"),
        Column("first_has_reference", "How often the first-ranked span is the reference's."),
    ),
    details="It has rows only if answers are generated, and have references that occur in the "
    "context.",
)
INPUTS = TableSchema(
    "inputs",
    "One row per input.",
    (
        *INPUT_COLUMNS,
        Column("role", "`calibration`, `check`, or empty for an input that was only scored.", str),
        Column("answer", "The answer, generated or given.", str, may_be_long=True),
        Column("n_spans", "How many spans its context has.", int),
        _optional_number("first_span", "The span with the highest score."),
        Column(
            "correct",
            "Whether a generated answer [gives a reference](inputs.md#scoring-answers).",
            bool,
            may_be_empty=True,
        ),
        _optional_number(
            "reference_span",
            "The span that holds a reference; of several, the one most like the question.",
        ),
    ),
)

TABLES = (SOURCES, HEADS, CHECKS, SAMPLES, POSITIONS, INPUTS)
