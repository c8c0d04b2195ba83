"""The one rank correlation that figures, tables and sentences show."""

import pandas as pd


def rank_correlation(first: pd.Series, second: pd.Series) -> float | None:
    """Return Spearman's correlation over the rows that have both values.

    The result is None if there are too few such rows, or if either column is constant.
    """
    both = pd.DataFrame({"first": first, "second": second}).dropna()
    if len(both) < 3 or both.nunique().min() < 2:
        return None
    return float(both["first"].corr(both["second"], method="spearman"))
