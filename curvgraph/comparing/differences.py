"""Tables of differences, which comparisons of profiles and of groups share."""

import pandas as pd

from curvgraph.columns import ROUNDING
from curvgraph.comparing.columns import MEASURE_ENDINGS


def rows_of_measure(rows: pd.DataFrame, name: str) -> pd.DataFrame:
    """The rows with one measure's numbers in the columns of curvature."""
    rows = rows.assign(
        **{column: rows[name + ending] for ending, column in MEASURE_ENDINGS.items()}
    )
    return rows.assign(significant=is_significant).drop(columns="wasserstein")


def is_significant(rows: pd.DataFrame) -> pd.Series:
    """Whether each row's difference passes the test at 5%, and is more than a rounding error."""
    return (rows.p_adjusted <= 0.05) & (rows.difference.abs() > ROUNDING)
