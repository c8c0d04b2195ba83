"""The tables of a comparison of groups."""

from dataclasses import replace

from curvgraph.columns import HEAD_COLUMNS, Column, TableSchema, interval_columns
from curvgraph.comparing import columns as comparison_columns
from curvgraph.comparing.columns import COLUMNS_PER_MEASURE

HEADS = TableSchema(
    "heads",
    "One row per group and head.",
    (
        Column("group", "The inputs that share this value of the column.", str),
        *HEAD_COLUMNS,
        Column("n_inputs_a", "How many of the other inputs have edges.", int),
        Column("n_inputs_b", "How many of the group's inputs have edges.", int),
        Column("mean_a", "The measure's mean over all other inputs."),
        Column("mean_b", "Its mean over the group's inputs."),
        Column(
            "difference",
            "The group minus the rest, less what their lengths explain.",
            format="+#.2g",
            heading="group - rest",
            details="It is the group's coefficient in a regression on the group and on length. "
            "It is "
            "empty if length alone tells the group.",
        ),
        *interval_columns(
            "that difference, for this row alone",
            format="+#.2g",
            details="It allows for unequal spreads (HC3), and for sources.",
        ),
        replace(
            comparison_columns.HEADS["p_value"],
            details="It is the larger p-value of a cluster permutation test and a wild cluster "
            "bootstrap, each with 1,999 resamples.",
        ),
        replace(
            comparison_columns.HEADS["p_adjusted"],
            meaning="How often chance alone would give so clear a difference in any group, head "
            "or measure.",
        ),
        comparison_columns.HEADS["significant"],
        Column(
            "wasserstein",
            "The distance W₁ between the two sides' mean curvatures per input.",
            details="It is not adjusted for length.",
        ),
    ),
    columns_per_measure=COLUMNS_PER_MEASURE,
    details="B is the group, and A is the rest.",
)
SEPARATION = TableSchema(
    "separation",
    "One row per measure, and for length and confidence.",
    (
        Column(
            "measure",
            "Curvature, another number taken of the same maps, or a control that needs no map.",
            str,
        ),
        Column("n_features", "How many numbers the classifier reads: one for each head.", int),
        Column(
            "auroc",
            "How often a classifier that reads this measure ranks an unseen member of a group "
            "above "
            "another input: 0.5 is chance, and 1 is perfect.",
            heading="AUROC",
            details="With more than two groups, it is the mean of each group against the rest.",
        ),
        *interval_columns("the AUROC", format=".2f"),
        Column(
            "over_length",
            "The gain in AUROC when this measure joins length.",
            format="+.3f",
            heading="adds to length",
            details="Gains count from 0.5 at the least.",
        ),
        *interval_columns("that gain", "over_length_"),
        Column(
            "curvature_adds",
            "The gain in AUROC when curvature joins this measure.",
            format="+.3f",
            heading="curvature adds",
        ),
        *interval_columns("that gain", "curvature_adds_"),
    ),
)
# The pages and the terminal add this to the separation.
HEADS_THAT_DIFFER = Column(
    "heads_that_differ",
    "In how many heads some group differs significantly, at equal length.",
    format=".0f",
    heading="heads that differ",
)

TABLES = (HEADS, SEPARATION)
