"""The tables of a comparison of two profiles."""

from curvgraph.columns import HEAD_COLUMNS, LAYER_COLUMNS, Column, TableSchema, interval_columns

_DIFFERENCE_COLUMNS = (
    Column(
        "n_inputs_a",
        "How many inputs of A have edges.",
        int,
        details="If the runs are paired, only those count that have edges in both. For a set, "
        "this counts its runs.",
    ),
    Column("n_inputs_b", "The same for B.", int),
    Column(
        "mean_a", "The mean in A: of curvature, unless the row names another measure.", heading="A"
    ),
    Column("mean_b", "The same in B.", heading="B"),
    Column("difference", "B minus A.", format="+z.3f", heading="B - A"),
    *interval_columns("the difference, for this row alone", format="+z.3f"),
    Column(
        "p_value",
        "How often chance alone would give so large a difference in this row.",
        format=".4f",
        details="It comes from a two-sided permutation test, with 9,999 relabellings of the "
        "[sources](inputs.md#inputs-that-are-not-independent). For sets it is Student's, over the "
        "runs.",
    ),
    Column(
        "p_adjusted",
        "How often chance alone would give so clear a difference in any row.",
        format=".4f",
        heading="adjusted p",
        details="The correction is Westfall and Young's max-T, and for sets Holm's.",
    ),
    Column(
        "significant",
        "Whether the adjusted p is at most 0.05; for a measure, in how many rows it is.",
        bool,
        details="The difference must also be more than rounding (1e-5).",
    ),
    Column(
        "wasserstein",
        "How far the two distributions of edge curvature lie apart. It sees a change of shape too, "
        "and is above 0 by chance alone.",
        heading="W1",
        details="It is the distance W₁ between the two profiles' 200 slices.",
    ),
)
# Each measure has these endings too. Beside each stands the name of that column for curvature.
MEASURE_ENDINGS = {
    "_a": "mean_a",
    "_b": "mean_b",
    "_difference": "difference",
    "_ci_low": "ci_low",
    "_ci_high": "ci_high",
    "_p_adjusted": "p_adjusted",
}
COLUMNS_PER_MEASURE = tuple(
    Column(f"NAME{ending}", f"The same as `{name}`, for each [measure](#measures).")
    for ending, name in MEASURE_ENDINGS.items()
)
MEASURE_NAME_COLUMN = Column(
    "measure", "Curvature, or another number that is taken of the same attention maps.", str
)

HEADS = TableSchema(
    "heads",
    "One row per head, if the two models have the same shape.",
    (*HEAD_COLUMNS, *_DIFFERENCE_COLUMNS),
    columns_per_measure=COLUMNS_PER_MEASURE,
    details="It has the measures that both runs took. Each is corrected over the rows on its own.",
)
LAYERS = TableSchema(
    "layers",
    "One row per pair of layers at the same depth.",
    (
        LAYER_COLUMNS[0],
        Column("depth", "Where the layer's middle lies, from 0 at the input to 1 at the output."),
        Column("layer_a", "The layer of A, counted from 0.", int),
        Column("layer_b", "The layer of B at the same depth.", int),
        *_DIFFERENCE_COLUMNS,
    ),
    columns_per_measure=COLUMNS_PER_MEASURE,
)

TABLES = (HEADS, LAYERS)
