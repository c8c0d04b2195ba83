"""The tables of a probe run, and of a comparison of two."""

from curvgraph.columns import INPUT_COLUMN, INPUT_COLUMNS, Column, TableSchema, interval_columns

ATTACKS = ("fgsm", "pgd", "spsa")
PROBE_SCORES = ("accuracy", "agreement", "perplexity")

KEY_COLUMNS = (
    Column("probe", "What was tried. Clean stands for the unchanged inputs.", str),
    Column("condition", "The kind of change, where a probe has several.", str),
    Column(
        "level",
        "Its budget, severity or share; or the hidden state, from the embeddings (0) on.",
        format=".3g",
        details="It may also be a step, or the middle of a bin.",
    ),
    Column(
        "metric",
        "What was measured.",
        str,
        details="The [metrics](#metrics-of-probes) are listed below.",
    ),
)
PROBE_KEY = [column.name for column in KEY_COLUMNS]

SUMMARY = TableSchema(
    "summary",
    "Each measurement, with its interval.",
    (
        *KEY_COLUMNS,
        Column("value", "Its value over all inputs.", format="z.4g"),
        *interval_columns("the value", format="z.3g"),
        Column("n_inputs", "How many inputs have a value.", int),
    ),
)
SAMPLES = TableSchema(
    "samples",
    "The same for each input.",
    (INPUT_COLUMN, *KEY_COLUMNS, Column("value", "Its value on this input.")),
)
INPUTS = TableSchema(
    "inputs",
    "Each input's label and clean prediction.",
    (
        *INPUT_COLUMNS,
        Column("label", "The input's class, or its reference answers.", str),
        Column("prediction", "The model's class or answer on the unchanged input.", str),
    ),
)


def _columns_of(side: str) -> tuple[Column, ...]:
    run = side.upper()
    return (
        Column(f"value_{side}", f"The value in {run}.", format="z.3g", heading=run),
        Column(f"ci_low_{side}", "The lower end of its 95% interval."),
        Column(f"ci_high_{side}", "The upper end of that interval."),
        Column(f"n_inputs_{side}", f"How many inputs of {run} have a value.", int),
    )


COMPARED_SUMMARY = TableSchema(
    "summary",
    "Both runs' rows, and B minus A.",
    (
        *KEY_COLUMNS,
        *_columns_of("a"),
        *_columns_of("b"),
        Column("difference", "B minus A.", format="+#.3g"),
        *interval_columns("the difference, for this row alone", format="+#.3g"),
    ),
    details="It has the probes that both ran. The intervals are paired if the inputs are the same. "
    "They are not corrected for the number of rows, and `topolip` has none.",
)

SIGNIFICANT = Column(
    "significant",
    "Whether the interval leaves out 0. That is not corrected for the many rows.",
    bool,
)

METRICS = {
    "accuracy": "The share of predictions that match the labels.",
    "agreement": "The share of predictions that are the same as on the clean inputs.",
    "perplexity": "Among how many equally likely tokens the model is torn. Lower is better.",
    "drop": "The clean score minus the changed one.",
    "attention_removed": "The share of all attention that the removed edges carried.",
    "similarity": "The mean cosine similarity of an input's tokens: 1 if all have become the same.",
    "confidence": "The probability that the model gives to its prediction.",
    "ece": "The expected calibration error: the mean gap between confidence and accuracy, over ten "
    "bins. With few inputs it is too high.",
    "signed_ece": "Accuracy minus confidence: positive if the model is underconfident.",
    "angle": "The turn between successive moves of the features, in radians: 0 is straight.",
    "first_angle": "The features' first turn, in radians: 0 is straight.",
    "mean_angle": "The features' mean turn, in radians: 0 is straight.",
    "distance": "The least change of the pixels, each from 0 to 1, that altered the prediction.",
    "crossed": "The share of inputs whose prediction changed within reach.",
    "wasserstein": "How much the shape of the data, its persistence diagram, changes from one "
    "hidden state to the next.",
    "topolip": "How abruptly the shape of the data changes over depth: the largest relative jump "
    "in its change between hidden states. Smaller is smoother.",
}

TABLES = (SUMMARY, SAMPLES, INPUTS)
